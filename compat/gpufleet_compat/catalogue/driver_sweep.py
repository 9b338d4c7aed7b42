"""A pass over every driver version that stops only where a rule would decide differently.

The facts hold `ANY_DRIVER` in place of a version, and the rules decide on it only through `ask`.
Each answer holds up to some later version, so the first of those is the next one to try.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from math import inf
from typing import Any, Final, TypeVar

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.model.versions import dotted, release_tuple

ANY_DRIVER: Final = "xe41a7b90c6d2f358"
# No valid version has more numbers.
MAX_NUMBERS = 5

Position = tuple[float, ...]
# By key: from where and up to where a result holds, and the result.
Results = dict[Hashable, tuple[Position, Position, Any]]
T = TypeVar("T")

_FIRST: Position = (*[0] * MAX_NUMBERS, inf)
_END: Position = (inf,)
EVERY_DRIVER: Final = _FIRST, _END


def position_of(version: str) -> Position:
    """Return a sort key. A version that stops short, as a branch does, stands for its latest."""
    return (*release_tuple(version), inf)


class DriverSweep:
    def __init__(self) -> None:
        self._at, self._until = _FIRST, _END

    def __iter__(self) -> Iterator[str]:
        """Yield the first version of each interval. What is asked meanwhile sets its end."""
        self._at = _FIRST
        while self._at != _END:
            self._until = _END
            yield _version_at(self._at)
            self._at = self._until

    def ask(self, question: Callable[..., T], *arguments: Hashable) -> T:
        """Return `question(version, *arguments)` for the version that is being tried."""
        answer: T
        answer, until = _answer(self._at, question, arguments)
        self._until = min(self._until, until)
        return answer

    def once(self, results: Results, key: Hashable, function: Callable[..., T], *given: Any) -> T:
        """Return `function(*given)`, calling it again only when an answer that it got changes."""
        known = results.get(key)
        if not known or not known[0] <= self._at < known[1]:
            outer, self._until = self._until, _END
            try:
                result = function(*given)
                known = results[key] = self._at, self._until, result
            finally:
                self._until = min(outer, self._until)
        elif known[1] < self._until:
            self._until = known[1]
        found: T = known[2]
        return found


@lru_cache(maxsize=16384)
def _answer(
    at: Position, question: Callable[..., Any], arguments: tuple[Hashable, ...]
) -> tuple[Any, Position]:
    """Return the answer at one version, and the first later version with another."""
    answer = question(_version_at(at), *arguments)
    later = (position for position in _thresholds(str(arguments)) if position > at)
    return answer, next((p for p in later if question(_version_at(p), *arguments) != answer), _END)


@lru_cache(maxsize=1024)
def _thresholds(arguments: str) -> list[Position]:
    """Return where an answer can change: at a branch, or about a version in the arguments."""
    branches = nvidia.branches()
    starts = {(major,) for major in (*branches, *range(branches[-1], branches[-1] + 10))}
    exact = set()
    for version in re.findall(r"[0-9]+(?:\.[0-9]+)*", arguments):
        numbers = (*release_tuple(version), *[0] * MAX_NUMBERS)
        for length in range(1, MAX_NUMBERS + 1):
            *lead, last = numbers[:length]
            exact.add((*lead, last))
            starts |= {(*lead, last), (*lead, last + 1)}
    exact |= {(*start, *[0] * MAX_NUMBERS)[:MAX_NUMBERS] for start in starts}
    return sorted((*numbers, inf) for numbers in exact)


def _version_at(position: Position) -> str:
    return dotted(tuple(map(int, position[:-1])))
