"""The line on a terminal's standard error that shows how far a command has come."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from gpufleet_common.work import Work
from gpufleet_proto.text import printable

QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1

# There is one line. The outermost work draws it, and the innermost is shown.
_nested: list[Work] = []


@contextmanager
def progress(text: str, quiet_seconds: float = QUIET_SECONDS) -> Iterator[Work]:
    """Show the steps of the work inside, once it has taken a while. Print nothing meanwhile."""
    with Work(text=text).running() as work, ExitStack() as stack:
        _nested.append(work)
        stack.callback(_nested.remove, work)
        if _nested[0] is work and sys.stderr and sys.stderr.isatty():
            ended = threading.Event()
            drawing = threading.Thread(target=_draw, args=(quiet_seconds, ended), daemon=True)
            drawing.start()
            stack.callback(drawing.join)
            stack.callback(ended.set)
        yield work


def _draw(quiet_seconds: float, ended: threading.Event) -> None:
    started, shown = time.monotonic(), ""
    # The terminal may be closed meanwhile.
    with suppress(OSError):
        while not ended.wait(_REDRAW_SECONDS if shown else quiet_seconds):
            seconds, text = int(time.monotonic() - started), _nested[-1].text
            line = _fitted(f"{text} ({seconds} s)" if seconds else text)
            if line != shown:
                # Spaces, since an older Windows console shows escape codes as they are.
                print(f"\r{line:{len(shown)}}", end="", file=sys.stderr, flush=True)
                shown = line
        if shown:
            print(f"\r{'':{len(shown)}}\r", end="", file=sys.stderr, flush=True)


def _fitted(text: str) -> str:
    """Cut the middle out of a text that would wrap, since only one line can be written over."""
    room = max((os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1, 20)
    text = printable(text)
    return text if len(text) <= room else f"{text[:8]}...{text[11 - room :]}"
