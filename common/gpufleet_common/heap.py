"""Settings of glibc's malloc, for processes that run for months. Other systems need none."""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def share_one_heap() -> None:
    """Stop each thread from getting a heap of its own, which stays as large as it ever was."""
    _mallopt(_ARENA_MAX, 1)


def return_freed_buffers() -> None:
    """Give every freed buffer of 64 KiB or more back to the system."""
    _mallopt(_TRIM_THRESHOLD, 64 << 10)
    _mallopt(_MMAP_THRESHOLD, 64 << 10)


def _mallopt(setting: int, value: int) -> None:
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(setting, value)
