"""Refusing flags that the rest of the command line leaves with nothing to do."""

import click
from click.core import ParameterSource

from gpufleet_proto.errors import InputError


def refuse_given(names: list[str], why: str) -> None:
    """Raise InputError if one of these parameters was given on the command line."""
    ctx = click.get_current_context()
    for parameter in ctx.command.params:
        name = parameter.name or ""
        if name in names and ctx.get_parameter_source(name) == ParameterSource.COMMANDLINE:
            raise InputError(f"{parameter.opts[0]} {why}")


def refuse_before_subcommand(ctx: click.Context) -> None:
    """A group's own flags are for its listing, and its subcommand never sees them."""
    why = f"does nothing before '{ctx.invoked_subcommand}'. Put it after, or leave it out."
    refuse_given(list(ctx.params), why)
