"""Editing a message's repeated field in place."""

from collections.abc import Callable, MutableSequence
from typing import TypeVar

Item = TypeVar("Item")


def remove_where(items: MutableSequence[Item], goes: Callable[[Item], bool]) -> bool:
    """Whether any went."""
    found = [index for index, item in enumerate(items) if goes(item)]
    for index in reversed(found):
        del items[index]
    return bool(found)
