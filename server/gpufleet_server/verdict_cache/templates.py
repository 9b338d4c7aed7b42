"""A verdict on a shape, ready to have the names put back."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from google.protobuf.message import Message

from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.verdict_cache.environment_key import Names, has_marks

# From the verdict to a message within it: each field, with an index if it is a list.
_Path = tuple[tuple[str, int | None], ...]
# A field of that message, the index or key if it is a list or a map, and its text.
_Slot = tuple[str, int | str | None, str]


class Template:
    """Walking a message is slow, so it is walked once, for the few places that hold a name."""

    def __init__(self, verdict: Verdict) -> None:
        self._bytes = verdict.SerializeToString()

    def filled(self, names: Names | None = None) -> Verdict:
        verdict = Verdict.FromString(self._bytes)
        for path, slots in self._places if names else ():
            assert names
            inner: Any = verdict
            for field, index in path:
                inner = getattr(inner, field) if index is None else getattr(inner, field)[index]
            for field, key, text in slots:
                if key is None:
                    setattr(inner, field, names.put_back(text))
                else:
                    getattr(inner, field)[key] = names.put_back(text)
        return verdict

    @cached_property
    def _places(self) -> list[tuple[_Path, list[_Slot]]]:
        return list(_places_in(Verdict.FromString(self._bytes), ()))


def _places_in(message: Message, path: _Path) -> Iterator[tuple[_Path, list[_Slot]]]:
    slots: list[_Slot] = []
    for field, value in message.ListFields():
        for index, item in _items(value):
            if isinstance(item, Message):
                yield from _places_in(item, (*path, (field.name, index)))
            elif isinstance(item, str) and has_marks(item):
                slots.append((field.name, index, item))
    if slots:
        yield path, slots


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, str | bytes | int | float | Message):
        return [(None, value)]
    return value.items() if hasattr(value, "items") else enumerate(value)
