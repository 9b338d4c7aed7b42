"""One result of a benchmark."""

import traceback
from collections.abc import Iterator
from typing import NamedTuple


class Figure(NamedTuple):
    what: str
    ours: str
    peer: str = ""
    target: str = ""
    # None where there is no target.
    met: bool | None = None


def titled(title: str, figures: Iterator[Figure]) -> Iterator[Figure]:
    """Put a title before each figure. A failure becomes a missed one, so that the run goes on."""
    try:
        for figure in figures:
            yield figure._replace(what=f"{title}: {figure.what}")
    except Exception as error:
        traceback.print_exc()
        yield Figure(title, f"failed: {error!r:.200}", "", "no failure", False)
