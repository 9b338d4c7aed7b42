"""The Python exception that ended the program, whether or not any signature knows it."""

import re
from collections import deque
from dataclasses import dataclass

from gpufleet_compat.logs.chunks import Chunk

# An exception followed by this much output did not end the program.
_SURVIVED_AFTER = 200_000
_EVENTS_PER_CHUNK = 48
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
_INDIRECT = re.compile(
    rb"(?:ChildFailed|CalledProcess|ProcessExited|ProcessRaised|BrokenPipe|ConnectionReset|EOF)E"
    rb"|Connection(?:closed|reset)bypeer|Enginecoreinitializationfailed|exitedunexpectedly"
)
# These two look at the source, where a line may be wrapped at any point.
_NAME = rb"(?:[A-Za-z_][\w.\n]{0,160})?"
_STARTS_LINE = re.compile(
    rb"(?:\A|\n|\]:? |\| |:\d\d(?:[.,]\d+)?Z? |\nE )(?:[ \t>|`\"*]|\xe2\x94\x82)*" + _NAME + rb"\Z"
)
_ENDS_NAME = re.compile(rb"[A-Za-z\n]{5,34}?(?:[ \n]*:|[ \n]*\([ \n]*s|[ \t]*(?:\n|\Z))")
_MESSAGE_ENDS = re.compile(
    rb"20\d\d-\d\d-\d\d\d\d:|[IWEF]\d{4}\d\d:\d\d:|Traceback\(|Duringhandling|Warning:|WARNING:"
)


@dataclass
class Crash:
    """A chain of tracebacks. All fields but `start` describe its last exception."""

    start: int
    end: int
    quote: str
    # Squeezed and in lower case, from the exception's name on.
    text: str
    # Likewise, what comes before the name.
    traceback: str
    indirect: bool


class Crashes:
    def __init__(self) -> None:
        self._crash: Crash | None = None
        self._start: int | None = None
        self._in_traceback = False
        self._ignored = False
        self._length = 0

    def read(self, chunk: Chunk) -> None:
        events = [
            match
            for pattern in (_HEADER, *_NAME_ENDS)
            for match in deque(
                pattern.finditer(chunk.squeezed, chunk.start), maxlen=_EVENTS_PER_CHUNK
            )
            if match.start() < chunk.end
        ]
        for match in sorted(events, key=re.Match.start):
            if match.re is _HEADER:
                self._header(chunk, match.start())
            elif self._is_exception(chunk, match):
                self._exception(chunk, match)
        self._length = chunk.origin + chunk.end

    def last(self) -> Crash | None:
        return self._crash if self._crash and self.near_end(self._crash.end) else None

    def near_end(self, position: int) -> bool:
        return self._length - position < _SURVIVED_AFTER

    def _header(self, chunk: Chunk, at: int) -> None:
        before = chunk.squeezed[max(0, at - 200) : at]
        self._in_traceback = True
        if not _CONTINUES.search(before):
            self._start = None
            self._ignored = bool(_IGNORED.search(before))

    def _is_exception(self, chunk: Chunk, match: re.Match[bytes]) -> bool:
        before = chunk.squeezed[max(0, match.start() - 60) : match.start()]
        after = chunk.squeezed[match.end() : match.end() + 10]
        if re.search(rb"(?:except|raise)[\w.]{0,24}\Z", before) and b"exceptions." not in before:
            return False
        at = chunk.source_offset(match.start())
        if after == b"Traceback(" or not _ENDS_NAME.match(chunk.source, at):
            return False
        lead = chunk.source[max(0, at - 200) : at]
        if self._in_traceback and after.startswith(b":") and lead[-1:].isalpha():
            return True
        line = _STARTS_LINE.search(lead) or re.search(rb"Trace:[\w.]*\Z", before)
        # A bare "Error:" starts many lines that Python never wrote.
        named = match[0] != b"Error" or lead.rstrip(b"\n")[-1:].isalpha()
        return bool(line) and named and (self._in_traceback or after.startswith((b":", b"(")))

    def _exception(self, chunk: Chunk, match: re.Match[bytes]) -> None:
        in_traceback, self._in_traceback = self._in_traceback, False
        if self._ignored and in_traceback:
            return
        message = chunk.squeezed[match.end() : match.end() + _MESSAGE_LENGTH]
        end = match.end() + len(_MESSAGE_ENDS.split(message, 1)[0])
        name = max(0, match.start() - 20)
        text = chunk.squeezed[name:end]
        indirect = bool(_INDIRECT.search(text[:160]))
        if indirect and self._crash:
            return
        if self._start is None:
            self._start = chunk.origin + name
        quote = chunk.quote(*match.span())
        before = chunk.folded[max(0, name - _TRACEBACK_LENGTH) : match.start()]
        self._crash = Crash(
            start=self._start,
            end=chunk.origin + end,
            quote=quote,
            text=text.decode().lower(),
            traceback=before.rpartition(b"(mostrecentcalllast)")[2].decode(),
            indirect=indirect,
        )
