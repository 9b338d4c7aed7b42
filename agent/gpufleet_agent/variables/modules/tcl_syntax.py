"""Splits Tcl into commands and words, and leaves substitution to the reader."""

import re
from typing import NamedTuple

from gpufleet_agent.variables.modules.script import UnsupportedError

_BETWEEN_COMMANDS = re.compile(r"(?:[\s;]+|\\\n|#(?:[^\n\\]|\\.)*)*", re.DOTALL)
_BETWEEN_WORDS = re.compile(r"(?:[ \t\r]|\\\n)*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|((?:\w|::)+)(\()?)", re.ASCII)
_ESCAPE = re.compile(r"\\(?:\n[ \t]*|.)", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "\n": " ", **dict.fromkeys("xuU01234567abfrv", "\ufffd")}
_PLAIN = re.compile(r".[\w/.:-]*", re.DOTALL)


class Variable(NamedTuple):
    name: str
    key: "Word | None"


class Command(NamedTuple):
    # Each with the number of lines before it in its script.
    words: "list[tuple[int, Word]]"


Word = list[str | Variable | list[Command]]


class Scanner:
    def __init__(self, code: str) -> None:
        self.code, self.offset = code, 0
        self._lines = self._counted = 0

    @property
    def line(self) -> int:
        self._lines += self.code.count("\n", self._counted, self.offset)
        self._counted = self.offset
        return self._lines

    @property
    def next(self) -> str:
        return self.code[self.offset : self.offset + 1]

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.code, self.offset):
            self.offset = match.end()
        return match

    def command(self, closer: str = "") -> Command | None:
        """Return the next command, or None at the end of the script."""
        self.take(_BETWEEN_COMMANDS)
        words = []
        # The empty string at the end of the code is in any string.
        while self.next not in f"\n;{closer}":
            words.append((self.line, self.word(f" \t\r\n;{closer}")))
            if self.next not in f" \t\r\n;\\{closer}":
                raise UnsupportedError
            self.take(_BETWEEN_WORDS)
        return Command(words) if words else None

    def word(self, ends: str) -> Word:
        if self.next == "{":
            return [self._braced()]
        if self.next == '"':
            self.offset += 1
            return self._closed('"')
        return self._parts(ends)

    def _braced(self) -> str:
        depth, start = 0, self.offset
        for brace in _BRACE.finditer(self.code, start):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if not depth:
                self.offset = brace.end()
                return self.code[start + 1 : brace.start()]
        raise UnsupportedError

    def _closed(self, closer: str) -> Word:
        parts = self._parts(closer)
        self._close(closer)
        return parts

    def _close(self, closer: str) -> None:
        if self.next != closer:
            raise UnsupportedError
        self.offset += 1

    def _parts(self, ends: str) -> Word:
        parts: Word = []
        while self.next not in ends:
            if " " in ends and self.code.startswith("\\\n", self.offset):
                break
            if variable := self.take(_VARIABLE):
                index = self._closed(")") if variable[3] else None
                parts.append(Variable(variable[1] or variable[2] or "", index))
            elif self.next == "[":
                self.offset += 1
                parts.append(list(iter(lambda: self.command("]"), None)))
                self._close("]")
            elif escape := self.take(_ESCAPE):
                parts.append(_ESCAPES.get(escape[0][1], escape[0][1]))
            elif plain := self.take(_PLAIN):
                parts.append(plain[0])
        return parts
