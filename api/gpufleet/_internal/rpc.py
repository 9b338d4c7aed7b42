"""Calls to the server, for the commands that ask about the fleet."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from gpufleet._internal.inputs.text_files import read_text
from gpufleet._internal.settings import config_dir, default_dir
from gpufleet_common.connection import ServerConnection, auth_metadata
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2_grpc import FleetServiceStub
from gpufleet_proto.tokens import decode_token

CALL_SECONDS = 300


def login_file() -> Path:
    return config_dir() / "token"


def ask(token_text: str | None, method: str, request: Message) -> list[Any]:
    """Call a FleetService method, and return its replies: one, or all that it streams."""
    token = decode_token(token_text or _saved_token())
    with closing(ServerConnection(token)) as connection, connection.calling() as channel:
        reply = getattr(FleetServiceStub(channel), method)(
            request, CALL_SECONDS, auth_metadata(token)
        )
        return list(reply) if isinstance(reply, Iterator) else [reply]


def _saved_token() -> str:
    """Return the token that `gpufleet login` saved, or else the one that `gpufleet up` did."""
    for path in (login_file(), default_dir("server") / "admin.token"):
        if os.access(path, os.R_OK):
            return read_text(str(path))
    raise InputError(
        "No token is set. On the server run `gpufleet token create --role viewer`; "
        "then set GPUFLEET_TOKEN, or run `gpufleet login`."
    )
