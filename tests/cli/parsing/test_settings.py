import re

import click
import pytest
from click.testing import CliRunner

from gpufleet._internal.settings import KEYS
from gpufleet_cli.parsing.settings import config_option, setting, tables
from gpufleet_proto.errors import InputError
from gpufleet_server.settings import Table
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
    result = CliRunner().invoke(command, ["--config", str(file), *flags])
    assert re.match(printed, result.output or str(result.exception))


def loaded(tmp_path, content, **variables):
    """Return the tables that a server would get from this file, or raise its error."""
    parsed = {}

    @click.command()
    @config_option
    def command():
        parsed.update(tables())

    file = write(tmp_path / "gpufleet.toml", content)
    CliRunner().invoke(command, ["--config", str(file)], env=variables, catch_exceptions=False)
    return parsed


@pytest.mark.parametrize("table", ["[owners]", "[groups]", "[smtp]", "[[channel]]"])
def test_a_setting_that_has_slipped_under_a_table_is_refused(tmp_path, table):
    lines = [f'{key} = "x"' for key in KEYS]
    lines += ["HIDE_USERS = true", 'http-acces = "token"', 'advertise = ["ws-01:7440"]']
    for line in [*lines, 'database = "postgresql://user1@db/fleet"']:
        with pytest.raises(InputError, match=f"{re.escape(table)}.* above the first table"):
            loaded(tmp_path, f"{table}\n{line}\n")


def test_a_user_or_a_group_may_have_a_settings_name(tmp_path):
    parsed = loaded(tmp_path, '[owners]\nscan = "scan@lab.example"\n[groups]\ndatabase = ["db-*"]')
    assert parsed == {"owners": {"scan": "scan@lab.example"}, "groups": {"database": ["db-*"]}}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("hide-users = true\nhide_users = false", "'hide-users' twice"),
        ("hide-users = true\nhide-users = false", "given twice"),
        ("a" + ".a" * 20_000 + " = 1", "nested more than 16 deep"),
        ("[" + '"a" . ' * 20_000 + "a]", "nested more than 16 deep"),
        ("scan = " + "[" * 5000, "nested more than 16 deep"),
        ("scan = " + "{a=" * 5000, "nested more than 16 deep"),
        ("[groups]\n" + "".join(f"g{n} = 1\n" for n in range(20_001)), "20,000 keys"),
        ("heartbeat = 0x" + "f" * 9000, "1,000 characters"),
        ("#" * (1 << 20) + "\n", "larger than 1 MiB"),
        ('```toml\nscan = "a"\n```', "Take out the ``` lines"),
        ('# a\nscan\u00a0= "a"', "Line 2 has a no-break space"),
        ("scan = \u201ca\u201d", "left double quotation mark"),
    ],
    ids=lambda text: text[:24],
)
def test_a_file_that_is_ambiguous_or_over_a_limit_is_refused(tmp_path, content, complaint):
    with pytest.raises(InputError, match=complaint):
        loaded(tmp_path, content)


def test_the_limits_do_not_count_what_is_in_text_or_comments(tmp_path):
    text = "[{.=" * 30
    content = f"[groups] # {text}\na = '{text}'\nb = \"\\\"{text}\"\nc = '''\n'{text}'''"
    assert loaded(tmp_path, content)["groups"] == {"a": text, "b": f'"{text}', "c": f"'{text}"}


def test_two_spellings_of_a_key_in_a_table_are_refused():
    with pytest.raises(InputError, match="'server' twice"):
        Table("[smtp]", {"server": "a:25", "Server": "b:25"}, ["server"])


def test_a_misspelt_variable_is_refused_and_an_unrelated_one_is_not(tmp_path):
    for name in ("GPUFLEET_HIDE_USER", "gpufleet_hide_users", "GPUFLEET_HIDEUSERS"):
        with pytest.raises(InputError, match="Did you mean GPUFLEET_HIDE_USERS"):
            loaded(tmp_path, "", **{name: "true"})
    others = dict.fromkeys(["GPUFLEET_HOST", "GPUFLEET_APT_HOOK", "GPUFLEET_SERVICE_PORT"], "1")
    assert loaded(tmp_path, "", **others) == {}


@pytest.mark.parametrize(
    ("channel", "unused"),
    [
        ('type = "chat"', ["[smtp]", "[owners]"]),
        ('type = "mail"', ["[owners]"]),
        ('type = "mail"\nowners = true', []),
    ],
)
def test_a_table_that_nothing_uses_is_named(tmp_path, caplog, channel, unused):
    shared = '[smtp]\nserver = "mail:25"\n[owners]\nuser1 = "user1@lab.example"'
    loaded(tmp_path, f"[[channel]]\n{channel}\n{shared}")
    assert [message.split()[0] for message in caplog.messages] == unused
