"""The HTTP port."""

import hmac
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import join_address, split_address
from gpufleet_server import addresses
from gpufleet_server.certificates import Certificates
from gpufleet_server.data_dir import DataDir
from gpufleet_server.fleet import Fleet
from gpufleet_server.metrics.exporter import Exporter
from gpufleet_server.settings import ServerSettings
from gpufleet_server.web.access import Access, name_in
from gpufleet_server.web.app import create_app
from gpufleet_server.web.listener import Listener


@contextmanager
def serving_http(
    settings: ServerSettings,
    fleet: Fleet,
    exporter: Exporter,
    certificates: Certificates,
    advertised: list[str],
) -> Iterator[str]:
    host, port = split_address(settings.http_listen)
    is_local, is_open = addresses.is_loopback(host), settings.http_access == "open"
    uses_tls = not (is_local or is_open)
    needs_token = uses_tls or settings.http_access == "token"
    only_loopback_names = not (needs_token or is_open)
    own_names = [] if only_loopback_names else [host, socket.gethostname(), *advertised]
    names = [*own_names, *map(_checked, settings.http_host)]
    access = Access(fleet.database, needs_token, only_loopback_names, names)
    # Servers that share a CA then share their sign-ins.
    cookie_key = hmac.digest(DataDir(settings.data_dir).alias_key, b"/sign-in", "sha256")
    app = create_app(fleet, exporter, access, cookie_key)
    http = Listener((host, port), app, certificates.https_adapter() if uses_tls else None)
    try:
        http.prepare()
    except OSError:
        raise addresses.cannot_listen(settings.http_listen, "--http-listen") from None
    threading.Thread(target=http.serve, name="http", daemon=True).start()
    shown = split_address(advertised[-1])[0] if addresses.is_wildcard(host) else host
    try:
        yield f"{'https' if uses_tls else 'http'}://{join_address(shown, int(http.bind_addr[1]))}"
    finally:
        http.stop()


def _checked(name: str) -> str:
    if not re.fullmatch(r"[\w.:-]+", name_in(name)):
        raise InputError(
            f"--http-host takes one whole name at a time, such as gpus.lab.example, not '{name}'."
        )
    return name
