"""Messages as the JSON that commands print and webhooks send."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

# `from` is a keyword in Python, so the fields have other names.
_RENAMED = {"gpufleet.v1.Change.before": "from", "gpufleet.v1.Change.after": "to"}

_Convert = Callable[[Any], Any]


def as_json(message: Message) -> dict[str, Any]:
    """Return every field by its name. Unlike in protobuf's mapping, absent is null, and 1 is 1."""
    has = message.HasField
    return {
        key: None if has_presence and not has(name) else convert(getattr(message, name))
        for key, name, has_presence, convert in _fields_of(message.DESCRIPTOR)
    }


def as_plain(value: Any) -> Any:
    """Return messages, alone or in lists and dictionaries, as the values that JSON has."""
    if isinstance(value, Message):
        return as_json(value)
    if isinstance(value, Mapping):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(as_plain, value))
    return value


@cache
def _fields_of(descriptor: Any) -> list[tuple[str, str, bool, _Convert]]:
    empty = GetMessageClass(descriptor)()
    return [
        (
            _RENAMED.get(field.full_name, field.name),
            field.name,
            field.has_presence,
            _converter(field, getattr(empty, field.name)),
        )
        for field in descriptor.fields
    ]


def _converter(field: Any, default: Any) -> _Convert:
    if field.enum_type:
        values = field.enum_type.values
        words = {value.number: value.name.lower().replace("_", "-") for value in values}
        return lambda value: words.get(value, value)
    if isinstance(default, Message):
        return as_json
    if isinstance(default, bytes):
        return bytes.hex
    if isinstance(default, str | int | float):
        return type(default)
    if hasattr(default, "items"):
        return lambda value: dict(sorted(value.items()))
    if field.type == field.TYPE_BYTES:
        return lambda value: [item.hex() for item in value]
    return (lambda value: list(map(as_json, value))) if field.message_type else list
