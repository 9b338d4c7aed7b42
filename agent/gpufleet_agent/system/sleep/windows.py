"""Listens for Windows' sleep notification. Windows waits about 2 s for the agent's goodbye."""

import sys

assert sys.platform == "win32"

import ctypes
import logging
from collections.abc import Callable
from ctypes import wintypes

SUSPENDING, RESUMED = 0x4, 0x12
_BY_CALLBACK = 2
_Callback = ctypes.WINFUNCTYPE(wintypes.ULONG, wintypes.LPVOID, wintypes.ULONG, wintypes.LPVOID)

log = logging.getLogger(__name__)


class _Subscription(ctypes.Structure):
    _fields_ = (("callback", _Callback), ("context", wintypes.LPVOID))


# Windows holds their addresses for as long as the process lives.
subscriptions: list[_Subscription] = []


def listen_for_sleep(on_sleep: Callable[[], None], on_wake: Callable[[], None]) -> None:
    def on_event(_context: int, event: int, _setting: int) -> int:
        if event == SUSPENDING:
            on_sleep()
        elif event == RESUMED:
            on_wake()
        return 0

    subscriptions.append(_Subscription(_Callback(on_event), None))
    register = ctypes.WinDLL("powrprof").PowerRegisterSuspendResumeNotification
    handle = wintypes.HANDLE()
    if error := register(_BY_CALLBACK, ctypes.byref(subscriptions[-1]), ctypes.byref(handle)):
        log.debug("Windows will not tell of sleep, so it will look like silence: error %d", error)
