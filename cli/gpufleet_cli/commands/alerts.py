from collections.abc import Sequence
from functools import partial

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import TEXT, TIME, client_options, repeated, selection_options
from gpufleet_cli.parsing.unused_flags import refuse_before_subcommand
from gpufleet_cli.render.alerts import show_alerts
from gpufleet_cli.render.output import print_json, print_result, say
from gpufleet_compat.questions import queries
from gpufleet_proto.errors import ServerError
from gpufleet_proto.fleet_pb2 import AcceptAlertRequest, Selection, TestChannelsRequest


@click.group("alerts", invoke_without_command=True)
@selection_options
@click.option("--since", type=TIME, help="Also those that ended since then: a date, or such as 7d.")
@client_options
@click.pass_context
def command(
    ctx: click.Context,
    /,
    since: int | None,
    token: str | None,
    as_json: bool,
    **selection: Sequence[str],
) -> None:
    """List the open alerts: what changed, what it broke, and the fix."""
    if ctx.invoked_subcommand:
        refuse_before_subcommand(ctx)
        return
    alerts = queries.alerts(partial(ask, token), Selection(**selection), since)
    print_result(as_json, show_alerts, alerts=alerts)


@command.command()
@click.argument("alert_id", metavar="ID", type=TEXT)
@repeated(
    "--environment", "environments", help="Only this one of its environments: a path or short name."
)
@client_options
def accept(alert_id: str, environments: Sequence[str], token: str | None, as_json: bool) -> None:
    """Accept what an alert is about as abandoned. It ends, and is not raised again."""
    (alert,) = ask(token, "AcceptAlert", AcceptAlertRequest(id=alert_id, environments=environments))
    if as_json:
        print_json(alerts=[alert])
    else:
        state = "has ended" if alert.ended else "stays open for the rest"
        say(f"Accepted. The alert on {alert.host} {state}.")


@command.command()
@click.argument("names", nargs=-1, metavar="[CHANNEL]...", type=TEXT)
@client_options
def test(names: Sequence[str], token: str | None, as_json: bool) -> None:
    """Have the server send a test message through these channels, or all."""
    results = ask(token, "TestChannels", TestChannelsRequest(names=names))
    if as_json:
        print_json(channels=results)
    else:
        for result in results:
            say(f"{result.name}: {result.error or 'sent'}")
    if failed := [result.name for result in results if result.error]:
        raise ServerError(
            f"The server could not send through {', '.join(failed)}. Check its settings."
        )
