"""Lists for `IN`. Each length is another statement, which every connection prepares and keeps."""

from typing import TypeVar

T = TypeVar("T")


def padded(values: list[T]) -> list[T]:
    """To a power of two, by repeating the last."""
    length = 1 << (len(values) - 1).bit_length()
    return values + values[-1:] * (length - len(values))
