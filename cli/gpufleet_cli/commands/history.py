from collections.abc import Sequence
from functools import partial

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import TEXT, TIME, client_options, group_option, repeated
from gpufleet_cli.parsing.unused_flags import refuse_given
from gpufleet_cli.render.history import show_comparison, show_history
from gpufleet_cli.render.output import print_json, print_result
from gpufleet_compat.questions import queries
from gpufleet_proto.fleet_pb2 import Selection


@click.command("history")
@click.argument("names", nargs=-1, metavar="[HOST]...", type=TEXT)
@repeated("--host", "more_names", hidden=True)
@group_option
@click.option("--since", type=TIME, help="A date, or such as 7d.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=queries.LIMIT,
    show_default=True,
    help="Entries for each host.",
)
@click.option("--from", "start", type=TIME, help="Show how HOST differs between then and --to.")
@click.option("--to", "end", type=TIME, help="By default, now.")
@click.option(
    "--against",
    type=TEXT,
    metavar="OTHER",
    help="Show how HOST differs from this host, where things work.",
)
@client_options
def command(
    names: Sequence[str],
    more_names: Sequence[str],
    groups: Sequence[str],
    since: int | None,
    limit: int,
    start: int | None,
    end: int | None,
    against: str | None,
    token: str | None,
    as_json: bool,
) -> None:
    """Show what changed, newest first; or the difference between two dates or two hosts."""
    hosts, server = [*names, *more_names], partial(ask, token)
    if start is None and end is None and not against:
        entries = queries.history(server, Selection(hosts=hosts, groups=groups), since, limit)
        print_result(as_json, show_history, history=entries)
        return
    refuse_given(["groups", "since", "limit"], "is for the list of changes, not for a comparison.")
    comparison = queries.compare(server, hosts, start, end, against)
    if as_json:
        print_json(changes=comparison.changes, verdicts=comparison.verdicts)
    else:
        show_comparison(comparison, *((against, hosts[0]) if against else ("Before", "After")))
