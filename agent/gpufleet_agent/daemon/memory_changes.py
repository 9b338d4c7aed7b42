"""What has changed in the agent's memory, so that saving one environment need not save them all."""

from collections.abc import Iterator
from typing import Any

from gpufleet_proto.scan_pb2 import AgentMemory

_MAPS = ("environments", "images")

# A hash of each environment and image, by the name of its map and its key there.
Checksums = dict[tuple[str, str], int]


def checksums_of(memory: AgentMemory) -> Checksums:
    return {
        (name, key): hash(entry.SerializeToString(deterministic=True))
        for name, key, entry in _entries(memory)
    }


def changes_since(before: Checksums, memory: AgentMemory) -> AgentMemory:
    """Return the memory without the entries that are as before. One that is gone is empty."""
    others = {field.name: value for field, value in memory.ListFields() if field.name not in _MAPS}
    changes, now = AgentMemory(**others), checksums_of(memory)
    for (name, key), _ in before.items() ^ now.items():
        entry = getattr(changes, name).get_or_create(key)
        if (name, key) in now:
            entry.CopyFrom(getattr(memory, name)[key])
    return changes


def apply(changes: AgentMemory, memory: AgentMemory) -> AgentMemory:
    """Return the memory with those changes."""
    changed = AgentMemory()
    changed.CopyFrom(changes)
    changed.ClearField("changes_to")
    for name, key, entry in _entries(memory):
        if key not in getattr(changes, name):
            getattr(changed, name)[key].CopyFrom(entry)
    for name, key, entry in _entries(changes):
        if not entry.ByteSize():
            del getattr(changed, name)[key]
    return changed


def _entries(memory: AgentMemory) -> Iterator[tuple[str, str, Any]]:
    for name in _MAPS:
        for key, entry in getattr(memory, name).items():
            yield name, key, entry
