from collections.abc import Sequence

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import (
    client_options,
    selection_options,
    stack_options,
    status_option,
)
from gpufleet_cli.render.output import print_json_list
from gpufleet_cli.render.verdicts import show_fleet_verdicts
from gpufleet_proto.as_json import json_line
from gpufleet_proto.fleet_pb2 import Selection


@click.command("envs")
@selection_options
@status_option
@stack_options
@client_options
def command(token: str | None, as_json: bool, **selection: Sequence[str]) -> None:
    """List the verdicts on the fleet's environments, those in use first.

    Narrowed by any filter, it also gives each one's evidence and fix.
    """
    request = Selection(**selection)
    if as_json:
        print_json_list("verdicts", ask(token, "ListVerdicts", request, json_line))
    else:
        show_fleet_verdicts(ask(token, "ListVerdicts", request), in_full=any(selection.values()))
