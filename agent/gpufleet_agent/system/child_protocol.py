"""Length-prefixed frames between a parent and its child, and the child's loop."""

import os
import struct
import threading
from collections.abc import Callable
from queue import SimpleQueue

LENGTH = struct.Struct(">I")


def framed(body: bytes) -> bytes:
    return LENGTH.pack(len(body)) + body


def serve(answer: Callable[[bytes], bytes]) -> None:
    # A native library that prints would corrupt the frames. On Windows, one that touches standard
    # input while it loads would block behind the thread that reads it.
    incoming, replies = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive, args=(incoming, requests), daemon=True).start()
    while True:
        replies.write(framed(answer(requests.get())))
        replies.flush()


def _receive(descriptor: int, requests: SimpleQueue[bytes]) -> None:
    """Queue requests, and exit when the parent closes the pipe, even if the main thread hangs."""
    try:
        with os.fdopen(descriptor, "rb") as incoming:
            while header := incoming.read(LENGTH.size):
                requests.put(incoming.read(LENGTH.unpack(header)[0]))
    finally:
        os._exit(0)
