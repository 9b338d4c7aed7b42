import os
import signal
import traceback
from collections.abc import Sequence
from pathlib import Path

import click

from gpufleet_cli.apt import installation
from gpufleet_cli.parsing.options import DURATION, FOLDER
from gpufleet_proto.errors import InputError
from gpufleet_proto.text import printable

_apt_dir_option = click.option(
    "--apt-dir", type=FOLDER, default="/etc/apt", show_default=True, help="apt's settings."
)


@click.group("apt-hook")
def command() -> None:
    """Have apt say what NVIDIA's packages would break here, before dpkg runs."""


@command.command()
@click.option(
    "--refuse",
    is_flag=True,
    help="Stop apt, and so unattended upgrades too, if something would break.",
)
@click.option(
    "--timeout", type=DURATION, default="30s", show_default=True, help="After this, apt goes on."
)
@_apt_dir_option
def install(refuse: bool, timeout: float, apt_dir: Path) -> None:
    """Install the hook, or change it. If it fails or is slow, apt goes on."""
    installation.install(apt_dir, refuse=refuse, seconds=timeout)
    click.echo(
        f"Installed. apt will {'refuse' if refuse else 'warn of'} what would break a GPU stack."
    )


@command.command()
@_apt_dir_option
def uninstall(apt_dir: Path) -> None:
    """Remove the hook."""
    click.echo("Removed." if installation.uninstall(apt_dir) else "It was not installed.")


@command.command(hidden=True, context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1)
def run(words: Sequence[str]) -> int:
    """Run the check. apt calls this, with its plan on standard input."""
    signal.signal(signal.SIGTERM, _on_timeout)
    # The flags and the settings are read in here, so that their errors are reported too.
    try:
        from gpufleet_cli.apt.check import check

        return int(check.main(list(words), "gpufleet apt-hook run", standalone_mode=False))
    except (InputError, OSError, click.ClickException) as error:
        reason = printable(str(error))
    except Exception:
        traceback.print_exc()
        reason = "This is a fault in gpufleet itself. Please report it, with the lines above."
    click.echo(f"{installation.UNFINISHED} {reason}", err=True)
    return 0


def _on_timeout(_signal: int, _frame: object) -> None:
    """Exit at once: cleaning up could block on whatever is slow."""
    advice = "It ran out of time: install the hook with a longer --timeout."
    os.write(2, f"{installation.UNFINISHED} {advice}\n".encode())
    os._exit(0)
