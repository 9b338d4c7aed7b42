from pathlib import Path

import click

from gpufleet._internal.progress import progress
from gpufleet._internal.settings import default_dir
from gpufleet_cli.parsing.options import data_dir_option, json_option
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.render.output import print_json, say
from gpufleet_proto.text import counted


@click.command("move-database")
@click.argument("url")
@data_dir_option
@config_option
@json_option
def command(url: str, data_dir: Path | None, as_json: bool) -> None:
    """Move a server's data from SQLite to the empty PostgreSQL database at URL.

    The server may be running: it changes over by itself, and no report is lost.

    URL takes no password. This command and the server each find it in their user's ~/.pgpass, in
    PGPASSWORD, or in a file that the URL names: ?passfile=FILE.
    """
    from gpufleet_server.maintenance.move_database import move

    with progress("Moving the data"):
        moved = move(data_dir or default_dir("server"), url)
    if as_json:
        print_json(source=moved.source, database=moved.target, rows=moved.rows)
    else:
        say(f"Moved {counted(moved.hosts, 'host')} to {moved.target}")
        say(
            f"The server uses it from now on. Keep {moved.source.removeprefix('sqlite:///')}, "
            "which leads there, until 'database' in the server's settings names it."
        )
        if moved.needs_password:
            say(
                "The password was not stored. The server must find it too: in its own user's "
                "~/.pgpass, in PGPASSWORD or in the URL's passfile. Until then, agents keep "
                "their changes."
            )
