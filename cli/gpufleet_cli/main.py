"""The entry point: it finds the command, and turns failures into one line and an exit status."""

import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from gpufleet_cli.exit_status import BAD_INPUT, CLOSED_PIPE, INTERRUPTED, OWN_FAULT, SERVER_FAILED
from gpufleet_proto import __version__
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each is imported on use, so that `check` and the agent load nothing of the server's.
_COMMANDS = {
    "up": "Start a server and this machine's agent, with no set-up.",
    "check": "Say which GPU stacks work: this machine's, or one that you describe.",
    "run": "Start a job, unless it would fail or fall back to the CPU.",
    "explain": "Say what a log's errors mean.",
    "docs": "Print what a cause means, or a page of the manual.",
    "fix": "Mend an environment with its own installer, or undo that.",
    "verify": "Really run an environment, and compare with its verdict.",
    "status": "Say what needs attention now, worst first.",
    "hosts": "List the fleet's workstations.",
    "envs": "List the verdicts on the fleet's environments.",
    "find": "List the idle GPUs on which a job would run.",
    "register": "List the computers and cards that the lab owns, and where they are.",
    "usage": "Show GPU-hours by user, host, group or model.",
    "export": "Write the inventory as CSV, a workbook or JSON.",
    "alerts": "List alerts, accept one, or test the channels.",
    "silence": "Hold back notifications for a while.",
    "history": "Show what changed, or how two dates or hosts differ.",
    "plan": "Say what a change would break, before it is made.",
    "apt-hook": "Have apt say what NVIDIA's packages would break.",
    "server": "Run the server.",
    "agent": "Run this workstation's agent.",
    "service": "Install the agent or the server as a service.",
    "token": "Make, list and revoke tokens.",
    "login": "Keep a token for the commands that ask the server.",
    "page": "Print a one-time link that opens the page, signed in.",
    "retire": "Take a host out of the fleet.",
    "audit": "List what admins have done.",
    "backup": "Copy a live server's database and CA into one file.",
    "restore": "Set up a server's folder from a backup.",
    "move-database": "Move a server's data to another database.",
    "completion": "Print a shell's completion script.",
}
_SERVER_LIBRARIES = (
    "alembic",
    "cryptography",
    "flask",
    "grpc_health",
    "prometheus_client",
    "sqlalchemy",
    "tornado",
)


class _ClosedPipeError(Exception):
    """Not an OSError, so that Click lets it through."""


@contextmanager
def _detect_closed_pipe() -> Iterator[None]:
    """Raise _ClosedPipeError where Click or Rich would exit with 1, which means "broken"."""
    try:
        yield
    except (BrokenPipeError, SystemExit) as error:
        if any(isinstance(cause, BrokenPipeError) for cause in (error, error.__context__)):
            raise _ClosedPipeError from None
        raise


class _LazyGroup(click.Group):
    @_detect_closed_pipe()
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args)

    @_detect_closed_pipe()
    def invoke(self, ctx: click.Context) -> Any:
        return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"gpufleet_cli.commands.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        if ctx.resilient_parsing:
            from gpufleet_cli.parsing.shell_completion import add_completers

            add_completers(command, ctx)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Complete command names. Click's own method would import every command."""
        from click.shell_completion import CompletionItem

        names = (name for name in _COMMANDS if name.startswith(incomplete))
        commands = [CompletionItem(name, help=_COMMANDS[name]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="gpufleet")
def gpufleet() -> None:
    """Know every GPU stack in the lab: which cannot work, why, and what changed."""


def main() -> None:
    # gRPC's log lines would bury ours, and its fork handlers are not needed.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Imports leave no garbage, and looking for it would take a tenth of a command's time.
    gc.set_threshold(20_000)
    _set_up_output()
    try:
        status = _run()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
    except (BrokenPipeError, _ClosedPipeError):
        status = CLOSED_PIPE
        # Python flushes both streams again as it exits.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    # This skips the last collection, as the process is about to end.
    gc.freeze()
    sys.exit(status)


def _set_up_output() -> None:
    output = sys.stdout
    if not isinstance(output, io.TextIOWrapper):
        return
    # With PYTHONUNBUFFERED, a write that a closing pipe cuts short would pass for a whole one.
    if isinstance(output.buffer, io.FileIO):
        file = io.FileIO(output.fileno(), "w", closefd=False)
        sys.stdout = output = io.TextIOWrapper(io.BufferedWriter(file), output.encoding)
    output.reconfigure(errors="backslashreplace", line_buffering=True)
    # In a pipe, Windows would use a code page that cannot encode every path.
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        output.reconfigure(encoding="utf-8", errors="backslashreplace")


def _run() -> int:
    try:
        # On Windows, Click would expand a host pattern as a file glob.
        status = gpufleet.main(
            prog_name="gpufleet", standalone_mode=False, windows_expand_args=False
        )
        return int(status or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BAD_INPUT
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        return _fail(" ".join(error.format_message().split()) + hint, BAD_INPUT)
    except click.Abort:
        return INTERRUPTED
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except ServerError as error:
        return _fail(str(error), SERVER_FAILED)
    except _ClosedPipeError:
        raise
    except OSError as error:
        return _fail(f"{error.filename or 'The system refused'}: {error.strerror}.", BAD_INPUT)
    except ModuleNotFoundError as error:
        if error.name not in _SERVER_LIBRARIES:
            return _crash()
        return _fail(
            'This needs the server. In gpufleet\'s folder: pip install ".[server]"', BAD_INPUT
        )
    except Exception:
        return _crash()


def _crash() -> int:
    """Report an unexpected exception. Python would exit with 1, which means "broken"."""
    traceback.print_exc()
    return _fail(
        "This is a fault in gpufleet itself. Please report it, with the lines above.", OWN_FAULT
    )


def _fail(message: str, status: int) -> int:
    click.echo(f"gpufleet: {printable(message)}", err=True)
    return status
