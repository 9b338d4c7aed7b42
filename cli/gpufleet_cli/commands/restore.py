from pathlib import Path

import click

from gpufleet_cli.options import FILE, data_dir_option, json_option
from gpufleet_cli.render.output import local_time, print_json, say
from gpufleet_cli.settings import config_option, default_dir, setting


@click.command("restore")
@click.argument("file", type=FILE)
@data_dir_option
@setting(
    "--database",
    metavar="URL",
    help="By default, that of the server that last ran in that folder, or else SQLite there.",
)
@click.option(
    "--replace", is_flag=True, help="Also if the database is in use. Its content is kept aside."
)
@config_option
@json_option
def command(
    file: Path, data_dir: Path | None, database: str | None, replace: bool, as_json: bool
) -> None:
    """Put a backup's data, CA and tokens in place. The server may be running.

    A backup of SQLite can go into PostgreSQL, and the other way round.
    """
    from gpufleet_server.upkeep.restore import restore

    done = restore(file, data_dir or default_dir("server"), database, replace=replace)
    if as_json:
        print_json(
            database=done.database,
            made_at=done.manifest.made_at,
            rows=done.manifest.rows,
            replaced=str(done.replaced) if done.replaced else None,
        )
        return
    say(f"Restored the backup of {local_time(done.manifest.made_at)} into {done.database}")
    if done.replaced:
        say(f"What was there is kept in {done.replaced}")
    if database:
        say("The server must run with the same --database.")
    if done.was_damaged:
        say("If a server is running, restart it: it still has the damaged file open.")
