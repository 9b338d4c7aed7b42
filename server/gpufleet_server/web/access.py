"""HTTP access control: by token or session, and by the Host header."""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from flask import g, request
from werkzeug.exceptions import MisdirectedRequest, Unauthorized

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.runtime.addresses import is_loopback
from gpufleet_server.security import sign_ins
from gpufleet_server.security.refusals import RefusalLog, refusal_reason
from gpufleet_server.store import credentials
from gpufleet_server.store.credentials import READERS, Caller
from gpufleet_server.store.database import Database
from gpufleet_server.web import local_peer
from gpufleet_server.web.wsgi import ENDPOINTS

API_PREFIX = "/api/"
COOKIE = "gpufleet_session"
FOR_PROGRAMS = {"health", "metrics"}
# The endpoints that signing in needs. Any other, a new one included, is guarded.
_PUBLIC = {"static", "sign_in", "sign_out"}
_WRONG_NAME = (
    "Ask for this server by its IP address, or start it with --http-host and the name you used."
)


class Access:
    """Admits a request by its token or its session, and by the name in its Host header.

    Another site can point its own name at this port, and so read it through a visitor's browser.
    A request with a token in its header cannot come about that way, so it may use any name.
    """

    def __init__(self, database: Database, needs_token: bool, names: Iterable[str]) -> None:
        self.database, self.needs_token = database, needs_token
        self._names = {hostname_of(name) for name in names} - {""}
        self._refusals = RefusalLog()

    def guard(self) -> None:
        # The API admits its callers as gRPC does.
        if request.endpoint == "health" or request.path.startswith(API_PREFIX):
            return
        is_known = self._is_own_name(_host_name())
        if not self.needs_token:
            # Prometheus may know an open server by any name.
            if not (is_known or request.endpoint == "metrics"):
                raise MisdirectedRequest(_WRONG_NAME)
            return
        roles = ("metrics", *READERS) if request.endpoint == "metrics" else READERS
        header = request.headers.get("Authorization")
        caller = self.caller_for(bearer_token(header)) if header else None
        reason = refusal_reason(caller, roles) if header else "it has no token"
        if not reason:
            return
        if request.endpoint in _PUBLIC:
            if not is_known:
                raise MisdirectedRequest(_WRONG_NAME)
            return
        g.may_sign_in = is_known
        g.is_signed_in = is_known and self.has_session()
        if g.is_signed_in:
            return
        advice = (
            f"Make one with `gpufleet token create --role {roles[0]}`, "
            "and send it as `Authorization: Bearer TOKEN`."
        )
        if request.endpoint == "metrics":
            advice += " Prometheus reads it from `authorization: {credentials_file: FILE}`."
            self._refusals.note("a scrape", str(request.remote_addr), caller, f"{reason}. {advice}")
        elif not is_known:
            advice += f"\nTo sign in with a browser: {_WRONG_NAME}"
        raise Unauthorized(f"This request is refused: {reason}. {advice}")

    def caller_for(self, token: str) -> Caller | None:
        try:
            secret = decode_token(token).secret
        except InputError:
            return None
        with self.database.reading() as connection:
            return credentials.caller_by_secret(connection, secret)

    def has_session(self) -> bool:
        if not (cookie := request.cookies.get(COOKIE)):
            return False
        user = local_user()
        with self.database.reading() as connection:
            return sign_ins.is_active(connection, cookie, user)

    def _is_own_name(self, name: str) -> bool:
        # An IP address cannot be another site's name.
        return name in self._names or is_loopback(name) or _is_address(name)


def local_user() -> int | None:
    """Return the uid of a browser on this machine that asks for the server by a loopback name.

    That browser also sends its cookie to any other user's server on 127.0.0.1, since cookies
    ignore ports. So the session is tied to the uid, and is of no use to that other user.
    """
    endpoints = request.environ.get(ENDPOINTS)
    return local_peer.user_id(*endpoints) if endpoints and is_loopback(_host_name()) else None


def _host_name() -> str:
    return hostname_of(request.headers.get("Host", "localhost"))


def bearer_token(header: str) -> str:
    scheme, _, token = header.partition(" ")
    return token if scheme.lower() == "bearer" else header


def hostname_of(host: str) -> str:
    """Return the host name in NAME, NAME:PORT or a URL as a browser sends it, or "" if none."""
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
