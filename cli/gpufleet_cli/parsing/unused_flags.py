"""Refuses flags that would silently have no effect."""

from collections import Counter
from collections.abc import Collection

import click
from click.core import ParameterSource

from gpufleet_proto.errors import InputError


class StrictCommand(click.Command):
    """A command that refuses empty and repeated options. Click would keep the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for option, count in Counter(given).items():
            if ctx.resilient_parsing or not isinstance(option, click.Option) or option.is_flag:
                continue
            if count > 1 and not option.multiple:
                raise click.UsageError(f"{option.opts[0]} takes one value. Give it once.", ctx)
            typed = values[str(option.name)]
            if not all(str(text).strip() for text in (typed if option.multiple else [typed])):
                raise click.UsageError(f"{option.opts[0]} is empty. Give it a value.", ctx)
        return rest


def was_typed(name: str) -> bool:
    """Return True if this parameter came from the command line, and not from the settings."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def refuse_given(names: Collection[str], why: str) -> None:
    """Raise InputError if one of these parameters was given on the command line."""
    for parameter in click.get_current_context().command.params:
        if parameter.name in names and was_typed(str(parameter.name)):
            raise InputError(f"{parameter.opts[0]} {why}")


def refuse_before_subcommand(ctx: click.Context) -> None:
    """Refuse a group's flags before a subcommand, which would never see them."""
    why = f"does nothing before '{ctx.invoked_subcommand}'. Put it after, or leave it out."
    refuse_given(ctx.params, why)
