"""Rewrites every string in a message."""

from collections.abc import Callable

from google.protobuf.message import Message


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
