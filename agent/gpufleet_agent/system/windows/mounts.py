"""The service enters no network drive, and Windows itself gives up on one that does not answer."""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

hung: set[str] = set()


def despite_hangs(work: Callable[[], Result]) -> Result:
    """In this thread, which alone has the rights that `accounts.become` gave."""
    return work()


def mark_hung_mounts(_still_stalled: Callable[[], bool]) -> bool:
    return False


def refuse_if_hung(_path: str) -> None:
    """None is ever shunned."""


def clear_hung_mounts() -> None:
    """None is ever shunned."""
