"""What Tab offers for a value, where Click cannot tell from its type."""

import re
from functools import partial

import click
from click.shell_completion import CompletionItem

from gpufleet_compat.model.status import WORST_FIRST

# By the word that stands for the value in --help. The shell lists these itself.
_PATHS = {"FILE": "file", "PATH": "file", "FOLDER": "dir"}


def offer_values(command: click.Command, context: click.Context) -> None:
    """In place, and for its subcommands too."""
    for parameter in command.params:
        kind = _PATHS.get(re.sub(r"\W", "", parameter.make_metavar(context)))
        if kind or "--status" in parameter.opts:
            offer = partial(_paths, kind) if kind else _statuses
            parameter.shell_complete = offer  # type: ignore[method-assign]
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            offer_values(inner, context)


def _paths(kind: str, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(incomplete, type=kind)]


def _statuses(ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    return [CompletionItem(status) for status in WORST_FIRST if status.startswith(incomplete)]
