"""Short-lived Python children, for work that may hang or that needs fewer rights."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from queue import Empty, SimpleQueue

import psutil

from gpufleet_agent.system import runtime
from gpufleet_agent.system.child_protocol import LENGTH, framed
from gpufleet_agent.system.deadline import Deadline

MAX_FRAME_BYTES = 16 << 20
# How often, in the time allowed, a slow child's CPU time is read.
_CHECKS = 6

# -I drops the user's site folder and PYTHONPATH, where gpufleet itself may be installed, so the
# parent hands over its own import path. Imports and readers leave little garbage to look for.
_BOOTSTRAP = (
    "import gc, sys; gc.set_threshold(20_000); sys.path += sys.argv[2:]; "
    "__import__(sys.argv[1], fromlist='_').main()"
)
_unreaped: dict[str, subprocess.Popen[bytes]] = {}


class ChildError(Exception):
    """The child died, or sent an invalid reply."""


class ChildHungError(ChildError):
    """The child missed its deadline."""


class Child:
    """Runs `module.main()` and exchanges length-prefixed frames with it."""

    def __init__(self, module: str, variables: Mapping[str, str]) -> None:
        import_path = [entry for entry in sys.path[1:] if os.path.isabs(entry)]
        self._process = subprocess.Popen(
            [sys.executable, *runtime.CHILD_FLAGS, "-c", _BOOTSTRAP, module, *import_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**runtime.CHILD_VARIABLES, **variables},
            **runtime.CHILD_OPTIONS,
        )
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._replies: SimpleQueue[bytes | ChildError] = SimpleQueue()
        # Windows cannot wait on a pipe with a deadline, so a thread does the waiting.
        threading.Thread(target=self._exchange_frames, name="child", daemon=True).start()

    def ask(self, request: bytes, subject: str, seconds: float, *, is_work: bool = False) -> bytes:
        """Send a request and return the reply, or raise ChildHungError after `seconds`.

        With `is_work`, a child that is still using the CPU then has until a Deadline of `seconds`.
        A child stuck in the kernel survives its kill. Until it exits, `subject` is refused at once,
        so that stuck children cannot pile up.
        """
        stuck = _unreaped.get(subject)
        if stuck and stuck.poll() is None:
            raise ChildHungError("an earlier attempt is still stuck")
        _unreaped.pop(subject, None)
        self._requests.put(request)
        try:
            reply = self._while_working(seconds) if is_work else self._replies.get(timeout=seconds)
        except Empty:
            _unreaped[subject] = self._process
            raise ChildHungError(f"no answer in {seconds:g} s") from None
        if isinstance(reply, ChildError):
            raise reply
        return reply

    def cpu_time(self) -> float:
        try:
            # Wine answers `cpu_times` of any process with the caller's own.
            threads = [thread for process in self._processes for thread in process.threads()]
            return sum(thread.user_time + thread.system_time for thread in threads)
        except psutil.Error:
            return 0

    @cached_property
    def _processes(self) -> list[psutil.Process]:
        # On Windows, a venv's python.exe only starts another.
        process = psutil.Process(self._process.pid)
        return [process, *process.children()]

    def _while_working(self, seconds: float) -> bytes | ChildError:
        pause = seconds / _CHECKS
        with contextlib.suppress(Empty):
            return self._replies.get(timeout=pause)
        deadline = Deadline(seconds, self.cpu_time)
        for checks in count(2):
            before = self.cpu_time()
            with contextlib.suppress(Empty):
                return self._replies.get(timeout=pause)
            if deadline.has_passed or (checks >= _CHECKS and self.cpu_time() == before):
                break
        raise Empty

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def close(self) -> None:
        self._process.kill()
        self._requests.put(None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)

    def _exchange_frames(self) -> None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests
        assert replies
        with contextlib.suppress(OSError), requests, replies:
            while (request := self._requests.get()) is not None:
                try:
                    requests.write(framed(request))
                    requests.flush()
                    (length,) = LENGTH.unpack(self._read(LENGTH.size))
                    self._replies.put(self._read(length))
                except ChildError as error:
                    self._replies.put(error)
                except OSError:
                    self._replies.put(ChildError("the reading process died"))

    def _read(self, size: int) -> bytes:
        if size > MAX_FRAME_BYTES:
            raise ChildError(f"the answer is larger than {MAX_FRAME_BYTES:,} bytes")
        assert self._process.stdout
        received: bytes = self._process.stdout.read(size)
        if len(received) < size:
            raise BrokenPipeError
        return received
