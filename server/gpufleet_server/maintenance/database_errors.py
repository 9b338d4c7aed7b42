"""Turns a database's failure into the one line that a command prints."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from gpufleet_proto.errors import InputError
from gpufleet_server.store.health import reason_of


@contextmanager
def wrap_database_errors(what: str) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise InputError(f"{what}: {reason_of(error)}. Nothing was changed.") from None
