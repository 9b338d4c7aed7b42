"""Tab completion for values that Click cannot complete from their type."""

import re
from functools import partial

import click
from click.shell_completion import CompletionItem

from gpufleet_compat.model.status import WORST_FIRST

# The completion type for each metavar. The shell lists these paths itself.
_PATHS = {"FILE": "file", "PATH": "file", "FOLDER": "dir"}


def add_completers(command: click.Command, context: click.Context) -> None:
    """Attach completers to the parameters of a command and its subcommands."""
    for parameter in command.params:
        kind = _PATHS.get(re.sub(r"\W", "", parameter.make_metavar(context)))
        if kind or "--status" in parameter.opts:
            completer = partial(_paths, kind) if kind else _statuses
            parameter.shell_complete = completer  # type: ignore[method-assign]
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            add_completers(subcommand, context)


def _paths(kind: str, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(incomplete, type=kind)]


def _statuses(ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(status) for status in WORST_FIRST if status.startswith(incomplete)]
