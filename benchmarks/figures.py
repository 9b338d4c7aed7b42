"""One result of a benchmark."""

from typing import NamedTuple


class Figure(NamedTuple):
    what: str
    ours: str
    peer: str = ""
    target: str = ""
    # None where there is no target.
    met: bool | None = None
