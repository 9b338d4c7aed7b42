import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import click

from gpufleet._internal.settings import configured
from gpufleet_agent import system
from gpufleet_cli.exit_status import BROKEN
from gpufleet_cli.run.command import Command
from gpufleet_cli.run.process import become, variables_at_start
from gpufleet_proto.errors import InputError
from gpufleet_proto.text import printable


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
def command(words: Sequence[str]) -> int:
    """Become COMMAND, unless its job would fail or fall back to the CPU.

    It judges the Python environment that the command would use, with your variables as they are.
    If that cannot use a GPU, it prints the cause and the fix, and exits with 1. If the verdict is
    unknown or degraded, it prints one line and goes on. Otherwise it prints nothing.

    \b
    gpufleet run -- python train.py
    gpufleet run -- uv run torchrun --nproc-per-node 2 train.py
    """
    start = Command(words, variables_at_start(), os.getcwd())
    program = start.program()
    if not program:
        raise InputError(f"There is no program '{words[0]}' to run. {_hint(words[0])}")
    if not system.IS_SUPPORTED:
        _say("unknown: the job was not judged, as gpufleet reads only Linux and Windows machines.")
    elif not _may_start(start):
        return BROKEN
    return become(program, words, dict(start.variables))


def _hint(word: str) -> str:
    if "=" in word:
        return "Put env before it."
    return "Put python before it." if word.endswith(".py") else "Check its name, its mode and PATH."


def _may_start(start: Command) -> bool:
    from gpufleet_agent.system import files, paths
    from gpufleet_cli.run.decision import decide
    from gpufleet_cli.run.judging import read_machine

    root = "".join(configured("host-root")).rstrip(os.sep)
    paths.allow_network()
    try:
        decision = decide(start, read_machine(root))
    except Exception as error:
        # What cannot be judged is no reason to lose the night.
        why = files.reason(error) if isinstance(error, OSError) else repr(error)
        _say(f"unknown: the job was not judged: {why}.")
        return True
    if not decision.refusal:
        if decision.warning:
            _say(decision.warning)
        return True
    from gpufleet_cli.render.console import Printer
    from gpufleet_cli.render.verdicts import verdict_details

    _say(f"not started. {decision.refusal}")
    with redirect_stdout(sys.stderr):
        out = Printer()
        verdict_details(out, decision.verdicts)
        if decision.advice:
            out.line()
            out.command(decision.advice, indent=0)
    return False


def _say(line: str) -> None:
    click.echo(f"gpufleet: {printable(line)}", err=True)
