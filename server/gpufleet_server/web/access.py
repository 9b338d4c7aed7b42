"""Who may read what over HTTP, and under which of the server's names."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from flask import g, request, session
from werkzeug.exceptions import MisdirectedRequest, Unauthorized

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.addresses import is_loopback
from gpufleet_server.rpc.guard import READERS
from gpufleet_server.store import credentials, tables
from gpufleet_server.store.credentials import Caller
from gpufleet_server.store.database import Database

# The endpoints that tell nothing of the fleet. Any other, a new one included, is guarded.
_PUBLIC = {"health", "static", "sign_in", "sign_out"}
FOR_PROGRAMS = {"health", "metrics"}


class Access:
    """Another site can point its own name at this port, and so read it through a visitor's
    browser. Hence the check on the Host header. A request that brings a token in its header
    cannot come about that way, so it may use any name."""

    def __init__(
        self, database: Database, needs_token: bool, only_loopback_names: bool, names: Iterable[str]
    ) -> None:
        self.needs_token = needs_token
        self._database = database
        self._only_loopback_names = only_loopback_names
        self._names = {name_in(one) for one in names} - {""}

    def guard(self) -> None:
        is_known = self.knows(request.headers.get("Host", "localhost"))
        if not self.needs_token:
            is_exempt = request.endpoint in FOR_PROGRAMS and not self._only_loopback_names
            if not (is_known or is_exempt):
                raise MisdirectedRequest(self._wrong_name)
            return
        if request.endpoint == "health" or self.reader_with(self._bearer_secret()):
            return
        if not is_known:
            if request.endpoint in _PUBLIC:
                raise MisdirectedRequest(self._wrong_name)
            raise Unauthorized(f"{_NEEDS_TOKEN}\nTo sign in with a browser: {self._wrong_name}")
        g.may_sign_in = True
        if request.endpoint != "static":
            g.is_signed_in = self._has_session()
        if request.endpoint not in _PUBLIC and not g.is_signed_in:
            raise Unauthorized(_NEEDS_TOKEN)

    def reader_with(self, secret: str | None) -> Caller | None:
        if not secret:
            return None
        with self._database.reading() as connection:
            caller = credentials.caller_with(connection, secret)
        return caller if caller and caller.role in READERS else None

    def _has_session(self) -> bool:
        """It ends with its token. The time of making is checked, as a restore reuses ids."""
        if "token" not in session:
            return False
        token_id, created_at = session["token"]
        with self._database.reading() as connection:
            found = credentials.listed(connection, tables.credentials.c.id == token_id)
        return any(one.state == "active" and one.created_at == created_at for one in found)

    def knows(self, host: str) -> bool:
        name = name_in(host)
        if name in self._names or is_loopback(name):
            return True
        # No other site can have an address for its name.
        return not self._only_loopback_names and _is_address(name)

    @property
    def _wrong_name(self) -> str:
        usual = "as localhost or 127.0.0.1" if self._only_loopback_names else "by its IP address"
        return f"Ask for this server {usual}, or start it with --http-host and the name you used."

    @staticmethod
    def _bearer_secret() -> str | None:
        try:
            header = request.headers.get("Authorization", "")
            return decode_token(header.removeprefix("Bearer ")).secret
        except InputError:
            return None


_NEEDS_TOKEN = "This needs a viewer token: gpufleet token create --role viewer"


def name_in(host: str) -> str:
    """The name alone, as a browser sends it, of NAME, NAME:PORT or a URL. Empty if it has none."""
    host = host.strip()
    if _is_address(host):
        return host.lower()
    try:
        parts = urlsplit(host if "://" in host else f"//{host}")
        name = "" if "@" in parts.netloc else (parts.hostname or "").removesuffix(".")
        return name.encode("idna").decode()
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
