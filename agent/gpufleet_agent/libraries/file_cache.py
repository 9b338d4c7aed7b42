"""Remembers what was read from a file, so that its other hard links cost nothing."""

from collections.abc import Callable, Hashable
from typing import BinaryIO, Generic, TypeVar

from gpufleet_agent.system import files

T = TypeVar("T")
_MAX_FILES = 20_000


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


def read_once(read: Callable[[BinaryIO], T]) -> Callable[[str], T]:
    """Return a reader of paths that remembers its answers, for as long as the worker lives."""
    # In a tuple, as an answer may be None.
    known: FileCache[tuple[T]] = FileCache(_MAX_FILES)

    def read_path(path: str) -> T:
        key = identity_of(path)
        if (answer := known.get(key)) is None:
            with files.open_regular(path) as file:
                answer = known.put(key, (read(file),))
        return answer[0]

    return read_path
