import re

import click
import pytest
from click.testing import CliRunner

from gpufleet_cli.settings import config_option, setting
from tests.support.trees import write
from tests.support.workstation import assert_one_line_error


def advertised(station, *flags, **variables):
    return station.json("token", "create", *flags, **variables)["addresses"]


def test_a_flag_beats_a_variable_and_a_variable_beats_the_file(bare_station):
    write(bare_station.folder / "gpufleet.toml", 'advertise = ["file:1", "file:2"]')
    assert advertised(bare_station) == ["file:1", "file:2"]
    assert advertised(bare_station, GPUFLEET_ADVERTISE="variable:1") == ["variable:1"]
    assert advertised(bare_station, "--advertise", "flag:1", GPUFLEET_ADVERTISE="variable:1") == [
        "flag:1"
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_is_found_in_the_usual_place_as_people_save_it(bare_station, encoding):
    del bare_station.variables["GPUFLEET_CONFIG"]
    write(
        bare_station.home / ".config/gpufleet/gpufleet.toml",
        'ADVERTISE = "file:1"\r\nHTTP_Listen = ":1"\r\n'.encode(encoding),
    )
    assert advertised(bare_station) == ["file:1"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("advertise = server:1", ["gpufleet.toml", "not valid TOML", "line 1"]),
        ('advertize = "server:1"', ["Did you mean 'advertise'"]),
        ("advertise = 7440", ["'advertise' in", "gpufleet.toml", "HOST:PORT"]),
        ("data-dir = true", ["'data-dir' in", "text in quotes"]),
    ],
)
def test_a_malformed_file_is_one_line(bare_station, content, words):
    write(bare_station.folder / "gpufleet.toml", content)
    assert_one_line_error(bare_station.run("token", "create"), 2, *words)


def test_a_malformed_variable_is_named(bare_station):
    assert_one_line_error(
        bare_station.run("token", "create", GPUFLEET_ADVERTISE="x"), 2, "GPUFLEET_ADVERTISE"
    )


@pytest.mark.parametrize(
    ("content", "flags", "printed"),
    [
        ("", [], "False"),
        ("hide-users = true", [], "True"),
        ("hide-users = false", [], "False"),
        ('hide-users = "False"', [], "False"),
        ("hide-users = true", ["--hide-users"], "True"),
        ("hide-users = false", ["--hide-users"], "True"),
        ("hide-users = [true]", [], "'hide-users' in .* true or false"),
        ('hide-users = "maybe"', [], "'hide-users' in .* not a valid boolean"),
    ],
)
def test_a_switch_is_true_or_false_in_the_file(tmp_path, content, flags, printed):
    @click.command()
    @setting("--hide-users", is_flag=True)
    @config_option
    def command(hide_users):
        print(hide_users)

    file = write(tmp_path / "gpufleet.toml", content)
    done = CliRunner().invoke(command, ["--config", str(file), *flags])
    assert re.match(printed, done.output or str(done.exception))
