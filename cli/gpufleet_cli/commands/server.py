from typing import Any

import click

from gpufleet_cli.parsing.options import json_option, server_options
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.render.output import print_json
from gpufleet_cli.serving import exit_now, server_settings, start_logging, stop_signal


@click.command("server")
@server_options
@config_option
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Run the server. At its first start it makes its own CA and database."""
    from gpufleet_server.server import running_server

    start_logging()
    stop = stop_signal()
    settings = server_settings(**flags)
    with running_server(settings) as server:
        if as_json:
            print_json(grpc=server.grpc_address, advertised=server.advertised, http=server.http_url)
        else:
            click.echo(f"Agents connect to {', '.join(server.advertised)}.")
            click.echo(f"Page: {server.http_url}/ Metrics: {server.http_url}/metrics")
            if settings.http_access != "open":
                click.echo("Both need a token. `gpufleet page` prints a link that signs you in.")
        # A signal that another thread took is handled only when this one wakes.
        while not stop.wait(0.5):
            pass
    exit_now()
