import os
from pathlib import Path

import click

from gpufleet._internal.progress import progress
from gpufleet._internal.settings import default_dir
from gpufleet_cli.parsing.options import Parsed, data_dir_option, json_option, last_database_option
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.render.output import print_json, say
from gpufleet_proto.errors import InputError
from gpufleet_proto.text import counted


def _destination(text: str) -> Path:
    """Parse FILE. A missing folder is refused: as a file, each backup would overwrite the last."""
    path = Path(text).expanduser()
    if not path.is_dir() and (not path.suffix or text.endswith(("/", os.sep))):
        raise InputError(f"There is no folder {path}. Make it, or name a file such as backup.zip.")
    return path


@click.command("backup")
@click.argument("file", metavar="[FILE]", type=Parsed("file", _destination), default=".")
@data_dir_option
@last_database_option
@config_option
@json_option
def command(file: Path, data_dir: Path | None, database: str | None, as_json: bool) -> None:
    """Copy a server's database and CA into one file. The server may be running.

    FILE may be a folder, and is by default this one: the file is then named by the time. Keep it
    as you would keep the CA's key. It holds no token or password.
    """
    from gpufleet_server.maintenance import archive
    from gpufleet_server.maintenance.backup import back_up

    folder = data_dir or default_dir("server")
    with progress("Backing up"):
        file, manifest = back_up(folder, database, file)
    left_out = archive.left_out(folder)
    if as_json:
        print_json(file=str(file), bytes=file.stat().st_size, rows=manifest.rows, left_out=left_out)
        return
    say(f"Backed up {counted(manifest.hosts, 'host')} and the CA to {file}")
    if left_out:
        say(f"Left out, as they may hold a token or a password: {', '.join(left_out)}")
