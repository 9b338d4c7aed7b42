"""What one report has room for, shared so that no owner can crowd out another."""

from collections import Counter
from collections.abc import Iterable, Mapping

MAX_ENVIRONMENTS = 500
MAX_BYTES = 12 << 20
# For the environments that are only named. The rest of a message is for the host's own facts.
MAX_BYTES_OF_NAMES = 1 << 20
# Of facts and fingerprints, in the daemon's memory.
MAX_BYTES_OF_AN_OWNER = 24 << 20


def split_fairly(
    sizes: Mapping[str, int], owners: Mapping[str, int]
) -> tuple[list[str], list[str]]:
    """Return the paths that fit, and those that do not.

    The owner who has taken least goes next. Each owner's paths go in the order of `sizes`.
    """
    taken: Counter[int] = Counter()
    turns = {}
    for path, size in sizes.items():
        taken[owners[path]] += max(size, MAX_BYTES // MAX_ENVIRONMENTS)
        turns[path] = taken[owners[path]]
    return split(sorted(turns, key=turns.__getitem__), sizes, MAX_ENVIRONMENTS, MAX_BYTES)


def split(
    paths: Iterable[str], sizes: Mapping[str, int], most: int, room: int
) -> tuple[list[str], list[str]]:
    """Return the first paths that fit a count and a number of bytes, and the others."""
    fitting: list[str] = []
    left_out = []
    for path in paths:
        if sizes[path] <= room and len(fitting) < most:
            fitting.append(path)
            room -= sizes[path]
        else:
            left_out.append(path)
    return fitting, left_out
