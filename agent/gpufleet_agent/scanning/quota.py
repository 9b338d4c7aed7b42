"""A report's size limits, divided so that no owner can crowd out another."""

from collections import Counter
from collections.abc import Iterable, Mapping

MAX_ENVIRONMENTS = 500
MAX_BYTES = 12 << 20
# For environments listed by name only. The rest of a message is for the host's own facts.
MAX_BYTES_OF_NAMES = 1 << 20
# One owner's facts and fingerprints in the daemon's memory.
MAX_BYTES_OF_AN_OWNER = 24 << 20


def split_fairly(
    sizes: Mapping[str, int], owners: Mapping[str, int]
) -> tuple[list[str], list[str]]:
    """Return the paths that fit, and those that do not."""
    return split(in_fair_order(sizes, owners), sizes, MAX_ENVIRONMENTS, MAX_BYTES)


def in_fair_order(sizes: Mapping[str, int], owners: Mapping[str, int]) -> list[str]:
    """Return the paths in the order in which they get room.

    The owner who has taken least goes next. Each owner's paths go in the order of `sizes`.
    """
    used: Counter[int] = Counter()
    turns = {}
    for path, size in sizes.items():
        used[owners[path]] += max(size, MAX_BYTES // MAX_ENVIRONMENTS)
        turns[path] = used[owners[path]]
    return sorted(turns, key=turns.__getitem__)


def split(
    paths: Iterable[str], sizes: Mapping[str, int], max_count: int, free_bytes: int
) -> tuple[list[str], list[str]]:
    """Return the first paths that fit a count and a number of bytes, and the others."""
    fitting: list[str] = []
    left_out = []
    for path in paths:
        if sizes[path] <= free_bytes and len(fitting) < max_count:
            fitting.append(path)
            free_bytes -= sizes[path]
        else:
            left_out.append(path)
    return fitting, left_out
