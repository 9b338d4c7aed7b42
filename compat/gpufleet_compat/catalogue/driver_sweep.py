"""A pass over every driver version that stops only where a rule would decide differently.

The facts hold `ANY_DRIVER` in place of a version, and the rules decide on it only through `ask`.
Each answer holds up to some later version, so the first of those is the next one to try.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator
from functools import cache, lru_cache
from itertools import count
from math import inf
from typing import Any, Final, TypeVar

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.model.versions import Numbers, dotted, release_tuple

ANY_DRIVER: Final = "xe41a7b90c6d2f358"
# After this many, only the branches are tried. An image's conditions could make thousands.
MAX_INTERVALS = 100
# No valid version has more numbers.
_NUMBERS = 5

Position = tuple[float, ...]
# By key: from where and up to where a result holds, and the result.
Results = dict[Hashable, tuple[Position, Position, Any]]
T = TypeVar("T")

_FIRST: Position = (*[0] * _NUMBERS, inf)
_END: Position = (inf,)
EVERY_DRIVER: Final = _FIRST, _END


def position_of(version: str) -> Position:
    """Return a sort key. A version that stops short, as a branch does, stands for its latest."""
    return (*release_tuple(version), inf)


@cache
def branch_positions() -> list[Position]:
    """Return those of the branches among which safe drivers are looked for."""
    return [position_of(str(branch)) for branch in nvidia.branches(verified_only=True)]


class DriverSweep:
    def __init__(self) -> None:
        self._at, self._until = _FIRST, _END

    def __iter__(self) -> Iterator[str]:
        """Yield the first version of each interval. What is asked meanwhile sets its end."""
        self._at = _FIRST
        for number in count(1):
            self._until = _END
            yield _version_at(self._at)
            self._at = self._until
            if number >= MAX_INTERVALS:
                self._at = next((at for at in branch_positions() if at >= self._until), _END)
            if self._at == _END:
                return

    def ask(self, question: Callable[..., T], *arguments: Hashable) -> T:
        """Return `question(version, *arguments)` for the version that is being tried."""
        starts, answers = _answers(question, arguments)
        following = bisect_right(starts, self._at)
        self._until = min(self._until, starts[following])
        answer: T = answers[following - 1]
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


@lru_cache(maxsize=4096)
def _answers(
    question: Callable[..., Any], arguments: tuple[Hashable, ...]
) -> tuple[list[Position], list[Any]]:
    """Return where each answer starts, followed by the end of the last, and the answers."""
    starts: list[Position] = []
    answers: list[Any] = []
    for at in _thresholds(str(arguments)):
        if [answer := question(_version_at(at), *arguments)] != answers[-1:]:
            starts.append(at)
            answers.append(answer)
    return [*starts, _END], answers


def _thresholds(arguments: str) -> list[Position]:
    """Return where an answer can change: at a branch, or about a version in the arguments."""
    branches = nvidia.branches()
    starts: set[Numbers] = {
        (major,) for major in (0, *branches, *range(branches[-1], branches[-1] + 10))
    }
    exact = set()
    for version in re.findall(r"[0-9]+(?:\.[0-9]+)*", arguments):
        numbers = (*release_tuple(version), *[0] * _NUMBERS)
        for length in range(1, _NUMBERS + 1):
            *lead, last = numbers[:length]
            exact.add((*lead, last))
            starts |= {(*lead, last), (*lead, last + 1)}
    exact |= {(*start, *[0] * _NUMBERS)[:_NUMBERS] for start in starts}
    return sorted((*numbers, inf) for numbers in exact)


def _version_at(position: Position) -> str:
    return dotted(tuple(map(int, position[:-1])))
