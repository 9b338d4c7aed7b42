"""Completion in real shells, and what is shown only on a terminal."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.programs import require
from tests.support.services import wait_until
from tests.support.terminal import Terminal, on_terminal
from tests.support.trees import working_env
from tests.support.workstation import GPUFLEET, assert_one_line_error

COLOUR = re.compile(r"\x1b\[(?:[0-9]+;)*[39][0-8][;m]")
# What is typed before Tab, and the word that it becomes.
COMPLETIONS = [
    ("expo", "export"),
    ("export --forma", "--format"),
    ("envs --status deg", "degraded"),
    ("check inv", "inventory.csv"),
    ("token create --data-dir ho", "home"),
]


@pytest.fixture
def variables(bare_station):
    (bare_station.folder / "inventory.csv").touch()
    path = os.pathsep.join([os.path.dirname(GPUFLEET), os.environ["PATH"]])
    return bare_station.variables | {"PATH": path}


@pytest.mark.parametrize(
    ("shell", "flags", "start"),
    [("bash", ["--norc"], ""), ("zsh", ["-f"], "autoload compinit; compinit -u -D; ")],
)
def test_tab_completes_in_a_real_shell(bare_station, variables, started, shell, flags, start):
    terminal = started(Terminal([require(shell), *flags, "-i"], variables, bare_station.folder))

    def enter(line, awaited):
        terminal.type(f"{line}\n")
        wait_until(lambda: re.search(awaited, terminal.shown()))

    enter(f'{start}eval "$(gpufleet completion {shell})"; echo $((6 * 7))', "42")
    # Tab runs the program; Enter then runs this, which shows what the line became.
    enter('gpufleet() { echo "<$*>"; }; echo $((7 * 7))', "49")
    for typed, word in COMPLETIONS:
        whole = " ".join([*typed.split()[:-1], word])
        enter(f"gpufleet {typed}\t", f"<{whole}/?>")


def test_fish_completes(bare_station, variables):
    asks = "; ".join(f"complete -C 'gpufleet {typed}'" for typed, _ in COMPLETIONS)
    offered = subprocess.check_output(
        [require("fish"), "--no-config", "-c", f"gpufleet completion fish | source; {asks}"],
        env=variables,
        cwd=bare_station.folder,
        text=True,
    )
    words = [line.partition("\t")[0].rstrip("/") for line in offered.splitlines()]
    assert words == [word for _, word in COMPLETIONS]


def completing(variables, line):
    """Return the completions for a line, and the modules that were imported."""
    asked = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    program = (
        "import atexit, sys; from gpufleet_cli.main import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=variables | asked | {"_GPUFLEET_COMPLETE": "bash_complete"},
        capture_output=True,
        text=True,
        check=True,
    )
    return [line.partition(",")[2] for line in result.stdout.split()], set(result.stderr.split())


def test_completion_loads_no_more_than_it_needs(variables):
    commands, modules = completing(variables, "gpufleet ")
    assert {"check", "export", "server"} <= set(commands)
    assert not [name for name in modules if name.startswith(("gpufleet_cli.commands", "grpc"))]
    for command in ("server", "up", "backup", "move-database"):
        flags, modules = completing(variables, f"gpufleet {command} --")
        assert "--data-dir" in flags
        assert not modules & {"sqlalchemy", "flask", "cryptography", "prometheus_client"}


def test_the_shell_is_the_users_own_unless_it_is_named(bare_station):
    assert bare_station.json("completion", SHELL="/usr/bin/zsh")["shell"] == "zsh"
    assert_one_line_error(bare_station.run("completion", SHELL="/bin/tcsh"), 2, "bash|zsh|fish")


def test_colour_is_only_for_a_terminal_that_wants_it(bare_station):
    command = [GPUFLEET, "check", "--gpu", "RTX 3060", "--driver", "470", "-p", "torch==2.5.1"]
    assert COLOUR.search(on_terminal(command, bare_station.variables))
    for refusal in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        shown = on_terminal(command, bare_station.variables | refusal)
        assert "broken" in shown
        assert not COLOUR.search(shown)
    assert "\x1b" not in bare_station.run(*command[1:], TERM="xterm").stdout


def test_a_scan_shows_its_progress_only_on_a_terminal(station):
    working_env(station.home / "vision")
    shown = on_terminal([GPUFLEET, "check", station.home], station.variables)
    assert re.search(r"\r[^\n]*Reading [^\n]*\r", shown)
    assert station.run("check", station.home).stderr == ""
