"""Runs a WSGI app for Tornado, and sends a long reply piece by piece as the client takes it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any

from flask import Flask
from tornado.httputil import HTTPHeaders, HTTPServerRequest, ResponseStartLine
from tornado.iostream import StreamClosedError
from tornado.wsgi import WSGIContainer

from gpufleet_common.work import Cancelled, Work

# The key in the WSGI environment of the connection's two ends: the client's, then the server's.
ENDPOINTS = "gpufleet.endpoints"
# Each piece costs two changes of thread.
PIECE_BYTES = 512 << 10

log = logging.getLogger(__name__)


class StreamingContainer(WSGIContainer):
    """Stops a request's work if its client goes. Tornado's own would also hold the whole reply."""

    def __init__(self, app: Flask, workers: Executor, seconds_per_piece: float) -> None:
        super().__init__(app, workers)
        self._seconds_per_piece = seconds_per_piece

    def environ(self, request: HTTPServerRequest) -> dict[str, Any]:
        # Tornado raises on a port that is no number. The app reads the Host header itself.
        request.host = "localhost"
        environ, connection = super().environ(request), request.connection.stream.socket  # type: ignore[union-attr]
        if connection:
            with suppress(OSError):
                environ[ENDPOINTS] = connection.getpeername(), connection.getsockname()
        return environ

    async def handle_request(self, request: HTTPServerRequest) -> None:
        connection: Any = request.connection
        stream, reply = connection.stream, _Reply()
        # A scrape that timed out still prepares the text for the next.
        work = Work(lambda: request.path == "/metrics" or not stream.closed())
        loop, context = asyncio.get_running_loop(), work.context()

        def run(step: Callable[[], bytes]) -> Awaitable[bytes]:
            return loop.run_in_executor(self.executor, context.run, step)

        try:
            piece = await run(partial(reply.begin, self.wsgi_application, self.environ(request)))
            sent = connection.write_headers(reply.start_line, reply.headers, piece)
            while not reply.is_complete:
                await asyncio.wait_for(sent, self._seconds_per_piece)
                sent = connection.write(await run(reply.next_piece))
            if request.version == "HTTP/1.0" and "Content-Length" not in reply.headers:
                # It has no chunks, so only closing ends the reply.
                await asyncio.wait_for(sent, self._seconds_per_piece)
                connection.close()
            else:
                connection.finish()
        except (Exception, Cancelled) as error:
            if not isinstance(error, Cancelled | StreamClosedError | asyncio.TimeoutError):
                log.exception("A reply to %s was cut short", request.path)
            # Without its last chunk, so that no client takes a part for the whole.
            connection.close()
        finally:
            reply.close()


class _Reply:
    start_line: ResponseStartLine

    def __init__(self) -> None:
        self.headers, self.is_complete = HTTPHeaders(), False
        self._body: Iterable[bytes] = ()
        self._chunks: Iterator[bytes] = iter(())

    def begin(self, app: Any, environ: dict[str, Any]) -> bytes:
        """Call the app, and return the first piece."""
        self._body = app(environ, self._start)
        self._chunks = iter(self._body)
        return self.next_piece()

    def _start(self, status: str, headers: list[tuple[str, str]], _error: object = None) -> None:
        code, _, reason = status.partition(" ")
        self.start_line = ResponseStartLine("HTTP/1.1", int(code), reason)
        for name, value in headers:
            self.headers.add(name, value)

    def next_piece(self) -> bytes:
        piece = bytearray()
        for chunk in self._chunks:
            piece += chunk
            if len(piece) >= PIECE_BYTES:
                return bytes(piece)
        self.is_complete = True
        self.close()
        return bytes(piece)

    def close(self) -> None:
        body, self._body = self._body, ()
        # A server that is stopping may find the body still running in its worker.
        with suppress(ValueError):
            getattr(body, "close", tuple)()
