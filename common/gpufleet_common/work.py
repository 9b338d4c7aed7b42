"""How far a long piece of work has come, and whether anyone still waits for it."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

# The metadata by which a client names a call, to ask how far it has come.
CALL_ID = "gpufleet-call"


class Cancelled(BaseException):
    """No one waits for the result. It is no Exception, so that nothing logs it as a fault."""


class Work:
    """A call or a command. The thread that does it reports, and any other may read."""

    def __init__(self, is_wanted: Callable[[], bool] = lambda: True, text: str = "") -> None:
        self.is_wanted = is_wanted
        # It grows for as long as the work advances.
        self.steps = 0
        self._state: tuple[str, int | None, int | None] = (text, None, None)

    @property
    def text(self) -> str:
        """What is being done, such as "Judged 400 of 1,000 hosts"."""
        text, done, total = self._state
        if done is None:
            return text
        return text.format(f"{done:,}" if total is None else f"{done:,} of {total:,}")

    def step(self, text: str = "", done: int | None = None, total: int | None = None) -> None:
        """Note a step, or raise Cancelled. The counts go in place of the text's {}."""
        self.steps += 1
        if text:
            self._state = text, done, total
        if not self.is_wanted():
            raise Cancelled

    def context(self) -> Context:
        """Return a context in which `step` reports on this work."""
        context = copy_context()
        context.run(_current.set, self)
        return context

    @contextmanager
    def running(self) -> Iterator["Work"]:
        """Make it the work that this thread reports on."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


_current: ContextVar[Work | None] = ContextVar("work", default=None)


def step(text: str = "", done: int | None = None, total: int | None = None) -> None:
    """Note a step of this thread's work, if it has any."""
    if work := _current.get():
        work.step(text, done, total)


def in_steps(items: Iterable[T], text: str = "", total: int | None = None) -> Iterator[T]:
    """Yield each item as a step. A text such as "Judged {} hosts" shows the count."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    step(text, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        step(text, done, total)
