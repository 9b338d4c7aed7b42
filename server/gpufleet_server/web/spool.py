"""Keeps a stream's replies in a temporary file, for an answer that must count or sort them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile

from google.protobuf.message import Message

from gpufleet_server.runtime.lazy_list import LazyList

MAX_BYTES_IN_MEMORY = 4 << 20

# A reply's class, and its offset and length in the file.
_Place = tuple[type[Message], int, int]


@contextmanager
def spooled(replies: Iterable[Message]) -> Iterator[LazyList[_Place, Message]]:
    with SpooledTemporaryFile(MAX_BYTES_IN_MEMORY) as file:

        def load(places: list[_Place]) -> Iterator[Message]:
            for kind, offset, length in places:
                file.seek(offset)
                yield kind.FromString(file.read(length))

        yield LazyList(
            [(type(one), file.tell(), file.write(one.SerializeToString())) for one in replies], load
        )
