"""Reads small text files, or standard input."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from gpufleet_proto.errors import InputError

MAX_BYTES = 1 << 20


def name_of(path: str) -> str:
    return "Standard input" if path == "-" else path


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    try:
        if path == "-":
            yield sys.stdin.buffer
        else:
            with open(path, "rb") as file:
                yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: str, max_bytes: int = MAX_BYTES) -> str:
    # It is slow to import, and most commands read no file.
    from gpufleet_common.decoding import decode

    with opened(path) as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InputError(
            f"{name_of(path)} is larger than {max_bytes >> 20} MiB. Is it the right file?"
        )
    text = decode(content)
    if "\0" in text:
        raise InputError(f"{name_of(path)} is not text. If it is the right file, save it as UTF-8.")
    return text
