"""Messages as the JSON that commands print and webhooks send."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

# `from` is a keyword in Python, so the fields have other names.
_RENAMED = {"gpufleet.v1.Change.before": "from", "gpufleet.v1.Change.after": "to"}

_Convert = Callable[[Any], Any]


def as_json(message: Message) -> dict[str, Any]:
    """Return every field by its name. Unlike in protobuf's mapping, absent is null, and 1 is 1."""
    empty, collections, by_field = _layout_of(message.DESCRIPTOR)
    # Most fields are not set, and asking for each of them takes twice as long.
    fields = empty.copy()
    for key, new in collections:
        fields[key] = new()
    for field, value in message.ListFields():
        key, convert = by_field[field]
        fields[key] = convert(value) if convert else value
    return fields


def as_plain(value: Any) -> Any:
    """Return messages, alone or in lists and dictionaries, as the values that JSON has."""
    if isinstance(value, Message):
        return as_json(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        return {key: as_plain(item) for key, item in value.items()}
    return list(map(as_plain, value)) if isinstance(value, Iterable) else value


_ENCODER = json.JSONEncoder(default=as_plain, check_circular=False)


def json_line(value: object) -> str:
    return _ENCODER.encode(value)


def json_pieces(
    content: Mapping[str, object], encode_item: Callable[[Any], str] = json_line
) -> Iterator[str]:
    """Yield one line of JSON in pieces, so that a long list is never converted all at once."""
    yield "{"
    for position, (key, value) in enumerate(content.items()):
        yield f"{', ' if position else ''}{json_line(key)}: "
        if isinstance(value, Sequence) and not isinstance(value, str):
            yield "["
            for index, item in enumerate(value):
                yield f", {encode_item(item)}" if index else encode_item(item)
            yield "]"
        else:
            yield json_line(value)
    yield "}\n"


@cache
def _layout_of(
    descriptor: Any,
) -> tuple[dict[str, Any], list[tuple[str, type]], dict[Any, tuple[str, _Convert | None]]]:
    """Return an empty message's JSON, its lists and maps, and each field's key and converter."""
    message, empty, by_field = GetMessageClass(descriptor)(), dict[str, Any](), {}
    for field in descriptor.fields:
        key, default = _RENAMED.get(field.full_name, field.name), getattr(message, field.name)
        convert = _converter(field, default)
        by_field[field] = key, convert
        empty[key] = None if field.has_presence else convert(default) if convert else default
    collections = [(key, type(v)) for key, v in empty.items() if isinstance(v, list | dict)]
    return empty, collections, by_field


def _converter(field: Any, default: Any) -> _Convert | None:
    if field.enum_type:
        values = field.enum_type.values
        words = {value.number: value.name.lower().replace("_", "-") for value in values}
        return lambda value: words.get(value, value)
    if isinstance(default, Message):
        return as_json
    if isinstance(default, bytes):
        return bytes.hex
    if isinstance(default, str | int | float):
        return None
    if hasattr(default, "items"):
        return lambda value: {key: value[key] for key in sorted(value)}
    if field.type == field.TYPE_BYTES:
        return lambda value: [item.hex() for item in value]
    # A slice is quicker than iterating, which ends by raising IndexError.
    if field.message_type:
        return lambda value: list(map(as_json, value[:]))
    return lambda value: value[:]
