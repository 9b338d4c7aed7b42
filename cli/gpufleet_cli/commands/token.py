import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpufleet._internal.settings import default_dir
from gpufleet_cli.parsing.options import (
    ADDRESS,
    DEFAULT_LISTEN,
    DURATION,
    TEXT,
    Parsed,
    combine_options,
    data_dir_option,
    json_option,
    last_database_option,
)
from gpufleet_cli.parsing.settings import config_option, setting
from gpufleet_cli.render.output import print_json, print_result
from gpufleet_cli.render.tokens import show_tokens
from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import JOIN_LIFETIME_SECONDS

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from gpufleet_server.store.database import Database

_ROLES = ("join", "metrics", "viewer", "admin")
_LIFETIME = Parsed("duration", lambda text: 0 if text.lower() == "never" else DURATION(text))
_folder_options = combine_options(data_dir_option, last_database_option, config_option, json_option)


@click.group("token")
def command() -> None:
    """Make, list and revoke tokens, on the server's machine."""


@command.command()
@click.option(
    "--role",
    type=click.Choice(_ROLES, case_sensitive=False),
    default="join",
    help="join enrols agents, metrics reads only /metrics, viewer reads all but the audit log, "
    "admin reads that too and makes changes, such as silences.",
)
@click.option(
    "--expires",
    type=_LIFETIME,
    help="Such as 2h, 90d or never. By default 30d for a join token, and never for the others.",
)
@click.option("--uses", type=click.IntRange(1, 10**6), help="How many hosts may join with it.")
@click.option("--name", type=TEXT, help="Who or what it is for, shown in lists and the audit.")
@setting(
    "--advertise",
    type=ADDRESS,
    multiple=True,
    help="By default, those of the server that last ran in that folder.",
)
@setting("--listen", type=ADDRESS, default=DEFAULT_LISTEN, hidden=True)
@_folder_options
def create(
    data_dir: Path | None,
    role: str,
    expires: float | None,
    uses: int | None,
    name: str | None,
    advertise: Sequence[str],
    listen: str,
    database: str | None,
    as_json: bool,
) -> None:
    """Print a new token. It carries the server's addresses and its CA's fingerprint."""
    from gpufleet_server.data_dir import DataDir
    from gpufleet_server.runtime.addresses import reachable_addresses

    if uses and role != "join":
        raise InputError("--uses counts the hosts that join, so it is for a join token.")
    if name and len(name) > 100:
        raise InputError("--name may have 100 characters.")
    lifetime = JOIN_LIFETIME_SECONDS if expires is None and role == "join" else expires
    expiry = time.time() + lifetime if lifetime else None
    folder = DataDir(data_dir or default_dir("server"))
    last_start = folder.last_start()
    if not last_start.addresses:
        click.echo(
            f"Note: no server has run in {folder.path} yet. If yours runs elsewhere, "
            "give its --data-dir.",
            err=True,
        )
    addresses = list(advertise) or last_start.addresses or reachable_addresses(listen)
    with _closing_database(folder.open_database(database or last_start.database)) as opened:
        token = folder.create_token(
            opened, role, addresses, name=name, expires_at=expiry, max_uses=uses
        )
    if as_json:
        print_json(token=token, role=role, addresses=addresses, expires=expiry and int(expiry))
    else:
        click.echo(token)


@command.command("list")
@click.option(
    "--role",
    "roles",
    type=click.Choice([*_ROLES, "agent", "session"], case_sensitive=False),
    multiple=True,
    help="By default all but agent, of which each host has one, and session, of which each "
    "browser that is signed in has one.",
)
@_folder_options
def list_tokens(
    roles: Sequence[str], data_dir: Path | None, database: str | None, as_json: bool
) -> None:
    """List the tokens. Their secrets are not stored, so they cannot be shown again."""
    from gpufleet_server.security import tokens

    with _transaction(data_dir, database) as connection:
        rows = tokens.listed(connection, roles or _ROLES)
    print_result(as_json, show_tokens, tokens=rows)


@command.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True, type=TEXT)
@_folder_options
def revoke(ids: Sequence[str], data_dir: Path | None, database: str | None, as_json: bool) -> None:
    """End tokens at once, each named by its id or given whole.

    Hosts that joined with a join token keep their own credentials.
    """
    from gpufleet_server.security import tokens

    with _transaction(data_dir, database) as connection:
        revoked = tokens.revoke(connection, ids)
    print_result(as_json, show_tokens, tokens=revoked)


@contextmanager
def _closing_database(database: "Database") -> Iterator["Database"]:
    from gpufleet_server.maintenance.database_errors import wrap_database_errors

    with closing(database), wrap_database_errors(f"Cannot use the database {database.name}"):
        yield database


@contextmanager
def _transaction(data_dir: Path | None, url: str | None) -> Iterator["Connection"]:
    from gpufleet_server.data_dir import DataDir

    folder = DataDir.existing(data_dir or default_dir("server"))
    with _closing_database(folder.existing_database(url)) as opened, opened.writing() as connection:
        yield connection
