import re
from contextlib import closing
from pathlib import Path

import click

from gpufleet._internal.settings import default_dir
from gpufleet_cli.parsing.options import TEXT, data_dir_option, json_option, last_database_option
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.render.output import print_json
from gpufleet_proto.errors import InputError


@click.command("page")
@click.option(
    "--url",
    type=TEXT,
    help="The page's address as your browser reaches it, such as a proxy's. By default, the "
    "server's own.",
)
@data_dir_option
@last_database_option
@config_option
@json_option
def command(url: str | None, data_dir: Path | None, database: str | None, as_json: bool) -> None:
    """Print a link that opens the page, signed in. It works once, within an hour.

    Run it on the server's machine.
    """
    from gpufleet_server.data_dir import DataDir
    from gpufleet_server.maintenance.database_errors import wrap_database_errors
    from gpufleet_server.security import sign_ins

    if url and not re.fullmatch(r"https?://[^/?#\s]+/?", url):
        raise InputError("--url takes an address with no path, such as https://gpus.lab.example.")
    folder = DataDir.existing(data_dir or default_dir("server"))
    url = url or folder.last_start().page
    if not url:
        raise InputError(f"{folder.path} does not say where the page is. Start the server first.")
    opened = folder.existing_database(database)
    with closing(opened), wrap_database_errors(f"Cannot use the database {opened.name}"):
        link = sign_ins.create_link(opened, url)
    if as_json:
        print_json(sign_in=link)
    else:
        click.echo(link)
