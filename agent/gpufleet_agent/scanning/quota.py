"""A report's size limits, divided so that no owner can crowd out another."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from gpufleet_agent.scanning.packed_environments import PackedEnvironment
from gpufleet_proto.limits import MAX_FACTS_BYTES

Key = TypeVar("Key")

MAX_ENVIRONMENTS = 500
MAX_BYTES = 12 << 20
# For environments listed by name only. The rest of a message is for the host's own facts.
MAX_BYTES_OF_NAMES = 1 << 20
# One owner's facts and fingerprints in the daemon's memory.
MAX_BYTES_OF_AN_OWNER = 32 << 20
_MAX_COMPRESSION = (MAX_FACTS_BYTES - MAX_BYTES_OF_NAMES) // MAX_BYTES


def size_of(packed: PackedEnvironment) -> int:
    """Return what an environment takes of MAX_BYTES, which then also bounds the unpacked size."""
    return max(len(packed.compressed), packed.size // _MAX_COMPRESSION)


def split_fairly(
    sizes: Mapping[str, int], owners: Mapping[str, int]
) -> tuple[list[str], list[str]]:
    """Return the paths that fit, and those that do not."""
    return split(in_fair_order(sizes, owners), sizes, MAX_ENVIRONMENTS, MAX_BYTES)


def in_fair_order(sizes: Mapping[Key, int], owners: Mapping[Key, Hashable]) -> list[Key]:
    """Return the keys in the order in which they get room.

    The owner who has taken least goes next. Each owner's keys go in the order of `sizes`.
    """
    used: Counter[Hashable] = Counter()
    turns = {}
    for key, size in sizes.items():
        used[owners[key]] += max(size, MAX_BYTES // MAX_ENVIRONMENTS)
        turns[key] = used[owners[key]]
    return sorted(turns, key=turns.__getitem__)


def split(
    keys: Iterable[Key], sizes: Mapping[Key, int], max_count: int, free_bytes: int
) -> tuple[list[Key], list[Key]]:
    """Return the first keys that fit a count and a number of bytes, and the others."""
    fitting: list[Key] = []
    left_out = []
    for key in keys:
        if sizes[key] <= free_bytes and len(fitting) < max_count:
            fitting.append(key)
            free_bytes -= sizes[key]
        else:
            left_out.append(key)
    return fitting, left_out
