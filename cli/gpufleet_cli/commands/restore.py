import shlex
from pathlib import Path

import click

from gpufleet._internal.progress import progress
from gpufleet._internal.settings import default_dir
from gpufleet_cli.parsing.options import FILE, data_dir_option, json_option
from gpufleet_cli.parsing.settings import config_option, setting
from gpufleet_cli.render.output import local_time, print_json, say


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
    """Put a backup's data and CA in place. The server may be running.

    A backup of SQLite can go into PostgreSQL, and the other way round. Revoked tokens and retired
    hosts stay so. With no database to ask, only agents' credentials stay valid.
    """
    from gpufleet_server.maintenance.restore import restore

    with progress("Unpacking the backup"):
        result = restore(file, data_dir or default_dir("server"), database, replace=replace)
    if as_json:
        print_json(
            database=result.database,
            made_at=result.manifest.made_at,
            rows=result.manifest.rows,
            replaced=str(result.replaced) if result.replaced else None,
            ended_tokens=result.ended_tokens,
        )
        return
    say(f"Restored the backup of {local_time(result.manifest.made_at)} into {result.database}")
    if result.replaced:
        say(f"What was there is kept in {result.replaced}")
    if result.ended_tokens or result.was_damaged or not result.replaced:
        _show_ended_tokens(result.ended_tokens, data_dir)
    else:
        say("Tokens that were revoked, and hosts that were retired, since the backup stay so.")
    if database:
        say("The server must run with the same --database.")
    if result.was_damaged:
        say("If a server is running, restart it: it still has the damaged file open.")


def _show_ended_tokens(by_role: dict[str, int], data_dir: Path | None) -> None:
    counts = ", ".join(f"{count} {role}" for role, count in by_role.items())
    if counts:
        say(f"Ended these tokens, as no database here knows whether they were revoked: {counts}.")
    say("Agents keep their credentials. Retire again any host that was retired since the backup.")
    flag = f" --data-dir {shlex.quote(str(data_dir))}" if data_dir else ""
    if by_role:
        say("Make new ones:")
    for role in by_role:
        say(f"  gpufleet token create --role {role}{flag}")
