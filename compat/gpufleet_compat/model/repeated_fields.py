"""Editing a message's repeated field in place."""

from collections.abc import Callable, MutableSequence
from typing import TypeVar

Item = TypeVar("Item")


def remove_where(items: MutableSequence[Item], predicate: Callable[[Item], bool]) -> bool:
    """Delete the matching items, and return True if there were any."""
    indexes = [index for index, item in enumerate(items) if predicate(item)]
    for index in reversed(indexes):
        del items[index]
    return bool(indexes)
