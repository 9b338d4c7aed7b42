"""One time limit for a whole exchange. A socket's own timeout starts again with every byte."""

import socket
import threading
from contextlib import suppress


class Deadline:
    """Shuts down the connections that it opened, once the time is up."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timer = threading.Timer(seconds, self._expire)
        self._timer.daemon = True
        self._lock = threading.Lock()
        self._sockets: list[socket.socket] = []
        self._has_passed = False

    def __enter__(self) -> "Deadline":
        self._timer.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._timer.cancel()
        with self._lock:
            while self._sockets:
                self._sockets.pop().close()

    def connect(self, address: tuple[str, int], *_options: object) -> socket.socket:
        """Open a connection under the deadline. It replaces `socket.create_connection`."""
        # Half, so that a name's second address is still tried if its first does not answer.
        connection = socket.create_connection(address, self._seconds / 2)
        connection.settimeout(self._seconds)
        with self._lock:
            if self._has_passed:
                connection.close()
                raise TimeoutError
            # TLS takes over the original.
            self._sockets.append(connection.dup())
        return connection

    def reason_for(self, error: object) -> str:
        return f"no full answer within {self._seconds:g} s" if self._has_passed else str(error)

    def _expire(self) -> None:
        with self._lock:
            self._has_passed = True
            for connection in self._sockets:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
