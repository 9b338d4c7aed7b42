"""Remembers what was read from a file, so that its other hard links cost nothing."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from gpufleet_agent.system import files

T = TypeVar("T")


def identity_of(path: str) -> Hashable:
    """Return what all links to a file share until it changes. Raises OSError."""
    fingerprint = files.record_fingerprint(path)
    if fingerprint == files.ABSENT:
        raise FileNotFoundError(2, "no such file", path)
    return files.status(path).st_dev, fingerprint


class FileCache(Generic[T]):
    """A dictionary that starts afresh when the weights of its values pass a limit."""

    def __init__(self, limit: int) -> None:
        self._limit, self._weight = limit, 0
        self._values: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        return self._values.get(key)

    def put(self, key: Hashable, value: T, weight: int = 1) -> T:
        self._weight += weight
        if self._weight > self._limit:
            self._values, self._weight = {}, weight
        self._values[key] = value
        return value
