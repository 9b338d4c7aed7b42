"""The Python exception that ended the program, whether or not any signature knows it."""

import re
from collections import deque
from dataclasses import dataclass

from gpufleet_compat.logs.chunks import Chunk

# With this much output after it, an exception was survived.
_SURVIVED_AFTER = 200_000
_EVENTS_A_WINDOW = 48
_MESSAGE_LENGTH = 600
_TRACEBACK_LENGTH = 3000

_HEADER = re.compile(rb"Traceback\(mostrecentcalllast\)")
_NAME_ENDS = [
    re.compile(
        rb"E(?:rror|xception)(?![,)]|\((?!seeabove)|ignored|raisedfrom|inthread|encountered)"
    ),
    re.compile(rb"KeyboardInterrupt"),
]
_CONTINUES = re.compile(
    rb"(?:exceptionoccurred|followingexception|followingerror):.{0,80}\Z|(?:Original|Error:)\Z"
)
_IGNORED = re.compile(
    rb"(?:Exceptionignoredin|Errorinatexit|---Loggingerror---|Jaxpluginconfigurationerror)"
    rb"(?:(?!Traceback).){0,160}\Z"
)
# A launcher's or a peer's report that some other process failed.
_SECOND_HAND = re.compile(
    rb"(?:ChildFailed|CalledProcess|ProcessExited|ProcessRaised|BrokenPipe|ConnectionReset|EOF)E"
    rb"|Connection(?:closed|reset)bypeer|Enginecoreinitializationfailed|exitedunexpectedly"
)
# These two look at the source, where a line may be wrapped at any point.
_NAME = rb"(?:[A-Za-z_][\w.\n]{0,160})?"
_STARTS_LINE = re.compile(
    rb"(?:\A|\n|Trace: |\]:? |\| |:\d\d(?:[.,]\d+)?Z? |\nE )(?:[ \t>|`\"*]|\xe2\x94\x82)*"
    + _NAME
    + rb"\Z"
)
_ENDS_NAME = re.compile(rb"[A-Za-z\n]{5,34}?(?:[ \n]*:|[ \n]*\([ \n]*s|[ \t]*(?:\n|\Z))")
_MESSAGE_ENDS = re.compile(
    rb"20\d\d-\d\d-\d\d\d\d:|[IWEF]\d{4}\d\d:\d\d:|Traceback\(|Duringhandling|Warning:|WARNING:"
)


@dataclass
class Crash:
    """A traceback with those chained to it. The rest describes its last exception."""

    start: int
    end: int
    quote: str
    # Squeezed and in lower case, from the exception's name on.
    text: str
    # Likewise, what comes before the name.
    traceback: str
    second_hand: bool


class Crashes:
    def __init__(self) -> None:
        self._crash: Crash | None = None
        self._start: int | None = None
        self._awaited = False
        self._ignored = False
        self._length = 0

    def read(self, window: Chunk) -> None:
        events = [
            match
            for pattern in (_HEADER, *_NAME_ENDS)
            for match in deque(
                pattern.finditer(window.squeezed, window.start), maxlen=_EVENTS_A_WINDOW
            )
            if match.start() < window.end
        ]
        for match in sorted(events, key=re.Match.start):
            if match.re is _HEADER:
                self._header(window, match.start())
            elif self._is_exception(window, match):
                self._exception(window, match)
        self._length = window.origin + window.end

    def last(self) -> Crash | None:
        return self._crash if self._crash and self.near_end(self._crash.end) else None

    def near_end(self, position: int) -> bool:
        return self._length - position < _SURVIVED_AFTER

    def _header(self, window: Chunk, at: int) -> None:
        before = window.squeezed[max(0, at - 200) : at]
        self._awaited = True
        if not _CONTINUES.search(before):
            self._start = None
            self._ignored = bool(_IGNORED.search(before))

    def _is_exception(self, window: Chunk, match: re.Match[bytes]) -> bool:
        before = window.squeezed[max(0, match.start() - 60) : match.start()]
        after = window.squeezed[match.end() : match.end() + 10]
        if re.search(rb"(?:except|raise)[\w.]{0,24}\Z", before) and b"exceptions." not in before:
            return False
        at = window.source_offset(match.start())
        if after == b"Traceback(" or not _ENDS_NAME.match(window.source, at):
            return False
        lead = window.source[max(0, at - 200) : at]
        if self._awaited and after.startswith(b":") and lead[-1:].isalpha():
            return True
        line = _STARTS_LINE.search(lead)
        # A bare "Error:" starts many lines that Python never wrote.
        named = match[0] != b"Error" or lead.rstrip(b"\n")[-1:].isalpha()
        return bool(line) and named and (self._awaited or after.startswith((b":", b"(")))

    def _exception(self, window: Chunk, match: re.Match[bytes]) -> None:
        awaited, self._awaited = self._awaited, False
        if self._ignored and awaited:
            return
        message = window.squeezed[match.end() : match.end() + _MESSAGE_LENGTH]
        end = match.end() + len(_MESSAGE_ENDS.split(message, 1)[0])
        name = max(0, match.start() - 20)
        text = window.squeezed[name:end]
        second_hand = bool(_SECOND_HAND.search(text[:160]))
        if second_hand and self._crash:
            return
        if self._start is None:
            self._start = window.origin + name
        quote = window.quote(*match.span())
        before = window.folded[max(0, name - _TRACEBACK_LENGTH) : match.start()]
        self._crash = Crash(
            start=self._start,
            end=window.origin + end,
            quote=quote,
            text=text.decode().lower(),
            traceback=before.rpartition(b"(mostrecentcalllast)")[2].decode(),
            second_hand=second_hand,
        )
