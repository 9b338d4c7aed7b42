"""Compiles message templates into patterns that match squeezed text.

Case and spacing do not matter, and quotes are optional. `...` skips a short stretch, `<a|b>` is
either text, and `{name}` takes a value. Each kind of value has a strict pattern, so values
are safe to put in a command.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from gpufleet_compat.logs.chunks import squeeze

# With line ends gone, a number runs into the date that starts the next line.
_NUMBER_ENDS = r"(?=20\d\d[-/]\d\d[-/]|(?!\.?\d))"
_VERSION = rf"\d{{1,6}}?(?:\.\d{{1,5}}?){{0,3}}?{_NUMBER_ENDS}"
_STEMS = (
    "cudart|cublas|cufft|curand|cusolver|cusparse|cudnn|cupti|cufile|nvrtc|nvjitlink|nvtoolsext"
    "|nvshmem|nccl|nvinfer"
)
_SONAME = rf"lib(?:{_STEMS})[a-z_-]{{0,32}}\.so(?:\.{_VERSION})?"
_DLL = rf"(?:{_STEMS})[a-z_-]{{0,32}}(?:64_[0-9_]{{1,6}})?\.dll"
# Any other name stands for a version.
_VALUE_PATTERNS = {
    "library": f"{_SONAME}|{_DLL}",
    "soname": _SONAME,
    "bytes": r"\d{1,15}",
    "model": r"[a-z]{0,5}\d{1,4}[a-z]?",
    "capability": r"(?:1\d|[1-9])\.\d",
    "sm": r"1\d\d|[2-9]\d",
    "targets": r"(?:(?:sm|compute)_(?:1\d\d|[2-9]\d)[af]?){1,32}",
    "major": r"1\d|[1-9]",
    "minor": r"\d",
    "variant": r"cpu|cu(?:1\d\d|9\d)",
    "xid": r"\d{1,3}",
    "instructions": r"avx512[a-z_]{0,4}?|avx2?|fma|sse4\.[12]|sse[23]?",
}
_GAP = ".{0,200}?"
# How far before its anchor a message may start: two gaps and the text between.
_REACH = 500
_MARKUP = re.compile(r"(\.\.\.|'|\{[a-z]+\})")
_ALTERNATIVES = re.compile(r"<([^<>]*\|[^<>]*)>")


@dataclass(frozen=True)
class MessagePattern:
    """A message template with no `<a|b>` alternatives left in it."""

    text: str

    @cached_property
    def head(self) -> bytes:
        """The text that every match starts with. Of the values, only a soname may come first."""
        return b"lib" if self.text.startswith("{soname}") else self._parts[0].encode()

    @cached_property
    def anchor(self) -> bytes:
        """The longest text that every match holds."""
        return max(self._parts[::2], key=len).encode()

    @cached_property
    def regex(self) -> re.Pattern[bytes]:
        return re.compile("".join(map(_regex_of, self._parts)).encode())

    def backwards(self, text: bytes, start: int, end: int) -> Iterator[re.Match[bytes]]:
        """Yield the matches whose anchor starts in this span, last first.

        Looking for plain text is many times quicker than searching with the pattern.
        """
        anchor, head, match_at = self.anchor, self.head, self.regex.match
        reach = 0 if head == anchor else _REACH
        while (end := text.rfind(anchor, start, end + len(anchor) - 1)) >= 0:
            at = end + 1
            while (at := text.rfind(head, max(0, end - reach), at + len(head) - 1)) >= 0:
                if match := match_at(text, at):
                    yield match
                    break

    @property
    def _parts(self) -> list[str]:
        """Plain text and markup, alternating."""
        return _MARKUP.split(squeeze(self.text.encode()).decode().lower())


def expand_patterns(*texts: str) -> tuple[MessagePattern, ...]:
    """Return a pattern for each `<a|b>` alternative: long plain text is the quickest to find."""
    return tuple(
        MessagePattern("".join(parts))
        for text in texts
        for parts in product(*(part.split("|") for part in _ALTERNATIVES.split(text)))
    )


def _regex_of(part: str) -> str:
    if not _MARKUP.fullmatch(part):
        return re.escape(part)
    if part == "...":
        return _GAP
    if part == "'":
        return r"""\\?['"`]?"""
    kind = part[1:-1]
    name = "library" if kind == "soname" else kind
    return f"(?P<{name}>{_VALUE_PATTERNS.get(kind, _VERSION)})"
