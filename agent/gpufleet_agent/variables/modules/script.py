"""What the Lua and Tcl readers share: limits, errors, and the calls that a script makes."""

from collections.abc import Callable
from dataclasses import dataclass

from gpufleet_agent.variables.state import MAX_VALUE_CHARACTERS
from gpufleet_proto.variables import UNKNOWABLE

MAX_FILE_BYTES = 256 << 10
MAX_STEPS = 20_000

Value = str | bool | None
# Takes a command under Lmod's name for it, and its arguments.
Call = Callable[[str, list[str]], Value]


class NotUnderstoodError(Exception):
    """Only running it could tell what it does. The message never quotes a file's text."""


class UnsupportedError(Exception):
    """A reader has met such a thing, and has yet to say on which line."""


class LoadError(Exception):
    """The real tool would refuse too."""


class Return(Exception):
    def __init__(self, value: object = None) -> None:
        self.value = value


@dataclass
class Position:
    path: str
    line: int = 1
    steps: int = 0

    def step(self, line: int) -> None:
        self.line, self.steps = line, self.steps + 1
        if self.steps > MAX_STEPS:
            raise UnsupportedError

    def not_understood(self) -> NotUnderstoodError:
        return NotUnderstoodError(f"line {self.line} of {self.path} cannot be followed by reading")


def known(text: str) -> str:
    """Return text that a decision depends on."""
    if UNKNOWABLE in text:
        raise UnsupportedError
    return text


def bounded(text: str) -> str:
    if len(text) > MAX_VALUE_CHARACTERS:
        raise UnsupportedError
    return text
