"""Rewrites the strings in a message."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from os.path import commonprefix

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
# The fields that may hold text, by tag: None for a string, or else a message's own such fields.
_TextFields = dict[int, "_TextFields | None"]


def rewrite(message: Message, change: Callable[[str, str], str]) -> None:
    """Replace each string, in place, with `change(field_name, text)`. Map keys are left alone."""
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, change(field.name, value))
        elif isinstance(value, Message):
            rewrite(value, change)
        elif hasattr(value, "items"):
            for key, item in list(value.items()):
                if isinstance(item, str):
                    value[key] = change(field.name, item)
        elif field.message_type:
            for item in value:
                rewrite(item, change)
        elif field.type == field.TYPE_STRING:
            value[:] = [change(field.name, item) for item in value]


def replace_text(serialised: bytes, kind: type[Message], pairs: Sequence[tuple[str, str]]) -> bytes:
    """Return a message with each old text replaced by its new one in turn, in every string.

    It is `rewrite` for what protobuf itself has serialised, and several times as quick, since it
    enters only the fields that hold the start which the old texts share.
    """
    encoded = [(old.encode(), new.encode()) for old, new in pairs]
    if not any(old in serialised for old, _ in encoded):
        return serialised
    start = commonprefix([old for old, _ in encoded]) or b""  # noqa: RUF071
    return _replaced(serialised, _text_fields(kind.DESCRIPTOR), start, encoded)


def _replaced(
    data: bytes, fields: _TextFields, sought: bytes, pairs: list[tuple[bytes, bytes]]
) -> bytes:
    parts: list[bytes] = []
    at = copied = 0
    found, end = data.find(sought), len(data)
    while found >= 0 and at < end:
        tag, size_at = data[at], at + 1
        if tag > 0x7F:
            tag, size_at = _read_varint(data, at)
        wire_type = tag & 7
        if wire_type not in (_DELIMITED, _VARINT):
            if wire_type not in (_FIXED_32, _FIXED_64):
                break  # A group. It is unknown, and unknown fields come last.
            at = size_at + (4 if wire_type == _FIXED_32 else 8)
            continue
        size, at = data[size_at], size_at + 1
        if size > 0x7F:
            size, at = _read_varint(data, size_at)
        if wire_type == _VARINT:
            continue
        at += size
        if at > found and tag in fields:
            value, inner = data[at - size : at], fields[tag]
            if inner is None:
                for old, new in pairs:
                    value = value.replace(old, new)
            else:
                value = _replaced(value, inner, sought, pairs)
            parts += data[copied:size_at], _varint(len(value)), value
            copied, found = at, data.find(sought, at)
    parts.append(data[copied:])
    return b"".join(parts)


@cache
def _text_fields(kind: Descriptor) -> _TextFields:
    return {
        field.number << 3 | _DELIMITED: _text_fields(inner) if inner else None
        for field in kind.fields
        for inner in [field.message_type]
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE)
        if not (kind.GetOptions().map_entry and field.name == "key")
    }


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Return a number, and where it ends."""
    number = shift = 0
    while data[at] > 0x7F:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


@lru_cache(maxsize=1024)
def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number <= 0x7F else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )
