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
    # A native library that prints would otherwise corrupt the frames. On Windows, one that so much
    # as looks at standard input while it loads would wait behind the thread that reads it.
    incoming, replies = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive, args=(incoming, requests), daemon=True).start()
    while True:
        replies.write(framed(answer(requests.get())))
        replies.flush()


def _receive(descriptor: int, requests: SimpleQueue[bytes]) -> None:
    """Only the parent keeps the deadline, so even a child that hangs must end when it goes."""
    try:
        with os.fdopen(descriptor, "rb") as incoming:
            while header := incoming.read(LENGTH.size):
                requests.put(incoming.read(LENGTH.unpack(header)[0]))
    finally:
        os._exit(0)
