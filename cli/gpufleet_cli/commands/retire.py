import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import TEXT, client_options
from gpufleet_cli.render.output import print_json, say
from gpufleet_proto.fleet_pb2 import RetireHostRequest


@click.command("retire")
@click.argument("host", type=TEXT)
@client_options
def command(host: str, token: str | None, as_json: bool) -> None:
    """Take a host out of the fleet, by its exact name or its id.

    Its credential is revoked, its alerts end, and its name is free for another. To bring the
    machine back, give its agent a join token.
    """
    retired = ask(token, "RetireHost", RetireHostRequest(host=host))
    if as_json:
        print_json(hosts=retired)
    else:
        say(f"{retired[0].name} is retired. If its agent still runs, stop it.")
