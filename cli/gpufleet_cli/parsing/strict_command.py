"""A command that drops none of its options' values."""

from collections import Counter

import click


class StrictCommand(click.Command):
    """Refuses an option given twice, of which Click would keep the last, or given as ''."""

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
