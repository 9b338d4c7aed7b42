import os

import click
from click.shell_completion import get_completion_class

from gpufleet_cli.parsing.options import json_option
from gpufleet_proto.errors import InputError

_SHELLS = ("bash", "zsh", "fish")


@click.command("completion")
@click.argument("shell", type=click.Choice(_SHELLS, case_sensitive=False), required=False)
@json_option
@click.pass_context
def command(context: click.Context, shell: str | None, as_json: bool) -> None:
    """Print a shell's completion script. By default, for the shell in $SHELL.

    \b
    bash, in ~/.bashrc:           eval "$(gpufleet completion bash)"
    zsh, after compinit:          eval "$(gpufleet completion zsh)"
    fish, in config.fish:         gpufleet completion fish | source
    """
    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    completer = get_completion_class(shell)
    if not completer or shell not in _SHELLS:
        raise InputError(f"Name your shell: gpufleet completion {'|'.join(_SHELLS)}")
    script = completer(context.find_root().command, {}, "gpufleet", "_GPUFLEET_COMPLETE").source()
    if as_json:
        from gpufleet_cli.render.output import print_json

        print_json(shell=shell, script=script)
    else:
        # As bytes, because a shell takes no Windows line ends.
        click.echo(f"{script.rstrip()}\n".encode(), nl=False)
