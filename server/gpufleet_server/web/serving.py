"""Sets up the HTTP port from the server's settings."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import join_address, split_address
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.metrics.exporter import Exporter
from gpufleet_server.rpc.fleet_service import FleetService
from gpufleet_server.runtime import addresses
from gpufleet_server.security.tls import Certificates
from gpufleet_server.settings import ServerSettings
from gpufleet_server.web import http_server
from gpufleet_server.web.access import Access, hostname_of
from gpufleet_server.web.api import Api
from gpufleet_server.web.app import create_app


@contextmanager
def serving_http(
    settings: ServerSettings,
    fleet: Fleet,
    exporter: Exporter,
    certificates: Certificates,
    advertised: list[str],
    service: FleetService,
) -> Iterator[str]:
    host, port = split_address(settings.http_listen)
    needs_token = settings.http_access != "open"
    uses_tls = needs_token and not addresses.is_loopback(host)
    names = [host, socket.gethostname(), *advertised, *map(_checked, settings.http_host)]
    app = create_app(fleet, exporter, Access(fleet.database, needs_token, names))
    app.before_request(Api(service).respond)
    tls = certificates.https_contexts() if uses_tls else None
    try:
        listener = http_server.listening_socket(host, port)
    except OSError:
        raise addresses.cannot_listen(settings.http_listen, "--http-listen") from None
    shown = split_address(advertised[-1])[0] if addresses.is_wildcard(host) else host
    url = f"{'https' if uses_tls else 'http'}://{join_address(shown, listener.getsockname()[1])}"
    with http_server.serving(app, listener, tls):
        yield url


def _checked(name: str) -> str:
    if not re.fullmatch(r"[\w.:-]+", hostname_of(name)):
        raise InputError(
            f"--http-host takes one whole name at a time, such as gpus.lab.example, not '{name}'."
        )
    return name
