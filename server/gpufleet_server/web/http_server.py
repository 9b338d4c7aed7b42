"""Serves a WSGI app with Tornado, in a thread of its own.

Tornado's event loop reads a whole request before the app gets a worker, and sends each piece of the
reply after the worker is free again. So a slow or idle client costs a socket and no thread.
"""

import asyncio
import logging
import socket
import ssl
import sys
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from flask import Flask
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPHeaders, HTTPMessageDelegate
from tornado.iostream import IOStream, SSLIOStream

from gpufleet_server.web.wsgi import StreamingContainer

THREADS = 16
MAX_HEADER_BYTES = MAX_BODY_BYTES = 64 << 10
# Only this path takes a larger body: pasted text, and the form's wrapping.
PASTE_PATH = "/explain"
MAX_PASTE_BYTES = 256 << 10
MAX_PASTE_BODY_BYTES = MAX_PASTE_BYTES + 1024
# Up to this size, a longer paste is read and dropped, so that the browser shows the refusal.
_MAX_DROPPED_BYTES = 64 << 20
# Leaves file descriptors for the agents. On Windows, select() also takes only 512.
MAX_CONNECTIONS = 500
# For a request's headers, for its body, and for a client that has stopped reading.
TIMEOUT_SECONDS = 30

# Called for each connection, so that a new certificate is used at once.
TlsContext = Callable[[], ssl.SSLContext]

_USE_TLS = (
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This port speaks TLS. Begin the address with https://\n"
)


def listening_socket(host: str, port: int) -> socket.socket:
    listener = socket.create_server(
        (host, port),
        family=socket.AF_INET6 if ":" in host else socket.AF_INET,
        backlog=MAX_CONNECTIONS,
        dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6(),
    )
    listener.setblocking(False)
    if sys.platform == "linux":
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, TIMEOUT_SECONDS * 1000)
        # So that a connection's first bytes are there when it is accepted.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
    return listener


@contextmanager
def serving(app: Flask, listener: socket.socket, tls: TlsContext | None) -> Iterator[None]:
    # They would log every request, sign-in links included, and every failed handshake.
    logging.getLogger("tornado.access").disabled = True
    logging.getLogger("tornado.general").setLevel(logging.ERROR)
    workers, loop = ThreadPoolExecutor(THREADS, "http"), asyncio.SelectorEventLoop()
    stop = asyncio.Event()

    async def serve() -> None:
        server = _Server(
            StreamingContainer(app, workers, TIMEOUT_SECONDS),
            tls=tls,
            max_header_size=MAX_HEADER_BYTES,
            max_body_size=MAX_BODY_BYTES,
            max_buffer_size=4 * MAX_HEADER_BYTES,
            idle_connection_timeout=TIMEOUT_SECONDS,
            body_timeout=TIMEOUT_SECONDS,
        )
        server.add_socket(listener)
        await stop.wait()
        server.stop()
        await server.close_all_connections()
        unanswered = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unanswered:
            task.cancel()
        await asyncio.gather(*unanswered, return_exceptions=True)

    thread = threading.Thread(
        target=loop.run_until_complete, args=[serve()], name="http", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        workers.shutdown(wait=False)
        loop.close()


class _Server(HTTPServer):
    """An HTTPServer that limits connections, and answers plain HTTP on a TLS port with a hint."""

    def initialize(self, *arguments: Any, **options: Any) -> None:
        self._tls: TlsContext | None = options.pop("tls")
        # Each stream's client IP address, oldest stream first.
        self._streams: dict[IOStream, str] = {}
        super().initialize(*arguments, **options)

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        if self._tls:
            if not (secured := _with_tls(stream.socket, self._tls())):
                stream.close()
                return
            stream = SSLIOStream(secured, max_buffer_size=self.max_buffer_size)
        if len(self._streams) >= MAX_CONNECTIONS:
            # Refusing the new connection instead would let idle ones lock everyone out.
            ((busiest, _),) = Counter(self._streams.values()).most_common(1)
            oldest = next(old for old, client in self._streams.items() if client == busiest)
            del self._streams[oldest]
            oldest.close()
        self._streams[stream] = address[0]
        super().handle_stream(stream, address)

    def start_request(self, server_conn: object, request_conn: Any) -> HTTPMessageDelegate:
        return _PasteLimit(super().start_request(server_conn, request_conn), request_conn)

    def on_close(self, server_conn: Any) -> None:
        self._streams.pop(server_conn.stream, None)
        super().on_close(server_conn)


class _PasteLimit(HTTPMessageDelegate):
    """Admits a paste's larger body. Of one that is too large, the app gets only the headers."""

    def __init__(self, inner: HTTPMessageDelegate, connection: Any) -> None:
        self._inner, self._connection, self._drops_body = inner, connection, False

    def headers_received(self, start_line: Any, headers: HTTPHeaders) -> Awaitable[None] | None:
        length = headers.get("Content-Length", "")
        if start_line.path == PASTE_PATH and length.isdecimal() and len(length) < 12:
            self._connection.set_max_body_size(_MAX_DROPPED_BYTES)
            self._drops_body = int(length) > MAX_PASTE_BODY_BYTES
            if self._drops_body:
                headers.pop("Content-Type", None)
        return self._inner.headers_received(start_line, headers)

    def data_received(self, chunk: bytes) -> Awaitable[None] | None:
        return None if self._drops_body else self._inner.data_received(chunk)

    def finish(self) -> None:
        self._inner.finish()

    def on_connection_close(self) -> None:
        self._inner.on_connection_close()


def _with_tls(connection: socket.socket, context: ssl.SSLContext) -> ssl.SSLSocket | None:
    """Wrap a connection in TLS. Return None if the client has gone or sent plain HTTP."""
    try:
        with suppress(BlockingIOError):
            if connection.recv(1, socket.MSG_PEEK).isalpha():
                connection.recv(MAX_HEADER_BYTES)
                connection.send(_USE_TLS)
                return None
        return context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
    except OSError:
        return None
