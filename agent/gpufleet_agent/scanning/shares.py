"""What one report has room for, shared so that no owner can crowd out another."""

from collections import Counter
from collections.abc import Mapping

MAX_ENVIRONMENTS = 500
# The rest of a message is for the host's own facts.
MAX_BYTES = 12 << 20
# Of facts and signs, in the daemon's memory.
MAX_BYTES_OF_AN_OWNER = 24 << 20


def split_fairly(
    sizes: Mapping[str, int], owners: Mapping[str, int]
) -> tuple[list[str], list[str]]:
    """The paths that fit, and those that do not. Whoever has taken least goes next."""
    taken: Counter[int] = Counter()
    turns = []
    for path in sorted(sizes):
        taken[owners[path]] += max(sizes[path], MAX_BYTES // MAX_ENVIRONMENTS)
        turns.append((taken[owners[path]], path))
    fitting: list[str] = []
    left_out, room = [], MAX_BYTES
    for _, path in sorted(turns):
        if sizes[path] <= room and len(fitting) < MAX_ENVIRONMENTS:
            fitting.append(path)
            room -= sizes[path]
        else:
            left_out.append(path)
    return sorted(fitting), left_out
