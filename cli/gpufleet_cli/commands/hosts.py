from collections.abc import Sequence

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import (
    client_options,
    repeated,
    selection_options,
    stack_options,
    status_option,
)
from gpufleet_cli.render.hosts import row_of, show_hosts
from gpufleet_cli.render.output import print_json_list
from gpufleet_proto.as_json import json_line
from gpufleet_proto.fleet_pb2 import Selection


@click.command("hosts")
@selection_options
@status_option
@repeated("--presence", "presences", help="online, silent or off.")
@stack_options
@client_options
def command(token: str | None, as_json: bool, **selection: Sequence[str]) -> None:
    """List the fleet's workstations, with their GPUs, driver and worst status."""
    request = Selection(**selection)
    if as_json:
        print_json_list("hosts", ask(token, "ListHosts", request, json_line))
    else:
        show_hosts(ask(token, "ListHosts", request, row_of))
