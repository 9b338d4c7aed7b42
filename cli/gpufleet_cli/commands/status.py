from collections.abc import Sequence

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import client_options, host_options
from gpufleet_cli.render.output import print_json
from gpufleet_cli.render.status import show_status
from gpufleet_proto.as_json import as_json as as_dictionary
from gpufleet_proto.fleet_pb2 import Selection, StatusRequest


@click.command("status")
@click.option("--all", "in_full", is_flag=True, help="Not only what fits a screen. As --json does.")
@host_options
@client_options
def command(in_full: bool, token: str | None, as_json: bool, **selection: Sequence[str]) -> None:
    """Say what needs attention now, worst first, each with its next step."""
    request = StatusRequest(selection=Selection(**selection), all=in_full or as_json)
    (reply,) = ask(token, "Status", request)
    if as_json:
        print_json(**as_dictionary(reply))
    else:
        show_status(reply, in_full)
