"""The HTTP side: /metrics and /healthz."""

from urllib.parse import urlsplit

from flask import Flask, Response, request
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import generate_latest
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.addresses import is_loopback
from gpufleet_server.fleet import Fleet
from gpufleet_server.metrics import FleetCollector
from gpufleet_server.rpc.guard import READERS
from gpufleet_server.store import credentials
from gpufleet_server.store.tables import hosts

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def create_app(fleet: Fleet, *, needs_token: bool, only_loopback_names: bool) -> Flask:
    app = Flask("gpufleet", static_folder=None)
    registry = CollectorRegistry()
    registry.register(FleetCollector(fleet))

    @app.before_request
    def guard() -> Response | None:
        # A page in someone's browser could otherwise point its own name at this port and read it.
        if only_loopback_names and not _names_loopback(request.headers.get("Host", "localhost")):
            return _text("Ask for this address as localhost or 127.0.0.1.", 421)
        if needs_token and request.path != "/healthz" and not _has_reader_token(fleet):
            refusal = _text("This needs a viewer token: gpufleet token create --role viewer", 401)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        return None

    @app.get("/")
    def index() -> Response:
        return _text(
            "gpufleet serves /metrics and /healthz here. See the fleet with `gpufleet hosts`."
        )

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), content_type=_TEXT_FORMAT)

    @app.get("/healthz")
    def health() -> Response:
        with fleet.database.reading() as connection:
            connection.execute(select(hosts.c.id).limit(1))
        return _text("ok")

    @app.errorhandler(SQLAlchemyError)
    def database_failed(error: SQLAlchemyError) -> Response:
        app.logger.error("The database failed: %s", getattr(error, "orig", error))
        return _text("The database is failing; see the server's log.", 503)

    return app


def _text(text: str, status: int = 200) -> Response:
    return Response(f"{text}\n", status, content_type="text/plain; charset=utf-8")


def _names_loopback(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def _has_reader_token(fleet: Fleet) -> bool:
    try:
        token = decode_token(request.headers.get("Authorization", "").removeprefix("Bearer "))
    except InputError:
        return False
    with fleet.database.reading() as connection:
        caller = credentials.caller_with(connection, token.secret)
    return caller is not None and caller.role in READERS
