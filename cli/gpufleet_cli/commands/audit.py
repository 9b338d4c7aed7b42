import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import TIME, client_options
from gpufleet_cli.render.output import print_result
from gpufleet_cli.render.tokens import show_actions
from gpufleet_compat.questions.queries import AUDIT_LIMIT
from gpufleet_proto.fleet_pb2 import ListActionsRequest


@click.command("audit")
@click.option("--since", type=TIME, help="Such as 7d or 2026-03-01.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=AUDIT_LIMIT, show_default=True)
@client_options
def command(since: int | None, limit: int, token: str | None, as_json: bool) -> None:
    """List what admins have done, and which hosts joined, newest first. It takes an admin token."""
    actions = ask(token, "ListActions", ListActionsRequest(since=since, limit=limit))
    print_result(as_json, show_actions, actions=actions)
