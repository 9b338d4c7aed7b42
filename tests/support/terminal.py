"""Programs on a real pseudo-terminal."""

import os
import pty
import select
import subprocess
import termios
from contextlib import closing, suppress

from tests.support.services import wait_until


class Terminal:
    def __init__(self, command, variables, folder=None):
        self._keyboard, inside = pty.openpty()
        self._popen = subprocess.Popen(
            command,
            env={"TERM": "xterm", **variables},
            cwd=folder,
            stdin=inside,
            stdout=inside,
            stderr=inside,
            start_new_session=True,
        )
        os.close(inside)
        self._shown = b""

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def echoes(self):
        _, _, _, local_modes, *_ = termios.tcgetattr(self._keyboard)
        return bool(local_modes & termios.ECHO)

    def shown(self):
        # Reading fails once the program has ended.
        with suppress(OSError):
            while select.select([self._keyboard], [], [], 0)[0]:
                if not (more := os.read(self._keyboard, 1 << 16)):
                    break
                self._shown += more
        return self._shown.decode(errors="replace")

    def shown_at_the_end(self):
        wait_until(lambda: self.shown() is not None and self._popen.poll() is not None)
        return self.shown()

    def close(self):
        self._popen.kill()
        self._popen.wait()
        os.close(self._keyboard)


def on_terminal(command, variables):
    with closing(Terminal(list(map(str, command)), variables)) as terminal:
        return terminal.shown_at_the_end()
