"""cheroot's server, changed so that a client that connects and says nothing holds up no other.

As it comes, it does each TLS handshake in the one thread that accepts, and gives a worker to each
new connection at once. Browsers and port checks both open connections that they never use.
"""

import logging
import socket
import time
from contextlib import suppress
from typing import Any

from cheroot import errors, wsgi
from cheroot.server import HTTPConnection
from cheroot.ssl import Adapter
from flask import Flask

MAX_HEADER_BYTES = 64 << 10
THREADS = 16
LINGER_SECONDS = 5.0
_TLS_HANDSHAKE = b"\x16"
_USE_TLS = (
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This port speaks TLS. Begin the address with https://\n"
)

log = logging.getLogger(__name__)


class _Connection(HTTPConnection):
    is_new = True

    def communicate(self) -> bool:
        stays_open = bool(self._answer())
        if not stays_open:
            self._linger()
        return stays_open

    def _linger(self) -> None:
        """Closing on an unread request would reset the connection, refusal and all."""
        deadline = time.monotonic() + LINGER_SECONDS
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while (left := deadline - time.monotonic()) > 0:
                self.socket.settimeout(left)
                if not self.socket.recv(MAX_HEADER_BYTES):
                    return

    def _answer(self) -> Any:
        tls = self.server.tls
        if tls and not self.ssl_env:
            try:
                if self.socket.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
                    self.socket.sendall(_USE_TLS)
                    return False
                self.socket, self.ssl_env = tls.wrap(self.socket)
            except (OSError, errors.FatalSSLAlert, errors.NoSSLError) as error:
                log.debug("No TLS with %s: %s", self.remote_addr, error)
                return False
            self.rfile = tls.makefile(self.socket, "rb", self.rbufsize)
            self.wfile = tls.makefile(self.socket, "wb", self.wbufsize)
            # Back to waiting, with no worker, for its first request.
            return True
        return super().communicate()  # type: ignore[no-untyped-call]

    def close(self) -> None:
        # A failed handshake has closed the socket already, and an error here would stop the server.
        with suppress(OSError), self.socket:
            super().close()


class Listener(wsgi.Server):
    ConnectionClass = _Connection
    max_request_header_size = MAX_HEADER_BYTES
    keep_alive_conn_limit = 1000

    def __init__(self, address: tuple[str, int], app: Flask, tls: Adapter | None) -> None:
        super().__init__(
            address,
            app,
            numthreads=THREADS,
            server_name="gpufleet",
            request_queue_size=128,
            shutdown_timeout=1,
        )
        self.tls = tls

    def process_conn(self, conn: Any) -> None:
        if conn.is_new:
            conn.is_new = False
            self.put_conn(conn)
        else:
            super().process_conn(conn)

    def error_log(self, msg: str = "", level: int = 0, traceback: bool = False) -> None:
        """It would print a line for every client that hangs up."""
        log.debug(msg)
