"""Splits a log of any size into small chunks, with colour and layout removed.

Terminals, forums and mail wrap lines anywhere, even inside a word. So messages are looked for in
*squeezed* text, which keeps only ASCII letters, digits and marks. Positions count those characters
from the start of the log, and so do not depend on layout either.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, chain, islice, pairwise

from gpufleet_proto.text import printable

PIECE = 1 << 20
_MARGIN = 1 << 13
_STRIDE = 256
_QUOTE_BEFORE, _QUOTE_LENGTH = 140, 360

# Mail quotes with ">" and panels are drawn with "|", on every wrapped line.
_INVISIBLE = bytes([*range(0x21), *b">|", *range(0x7F, 0x100)])
_VISIBLE = re.compile(b"[^%s]" % re.escape(_INVISIBLE))
_ESCAPE = re.compile(rb"\x1b(?:\[[0-9;?]{0,24}[A-Za-z]|\(B)")
# Pasting often loses the escape character and keeps the rest.
_BARE_COLOUR = re.compile(rb"\[[0-9][0-9;]{0,23}m(?![a-z]\])")
_UNFINISHED_ESCAPE = re.compile(r"(?:\x1b\(?|\x1b?\[[0-9;?]{0,24})\Z")


def squeeze(text: bytes) -> bytes:
    return text.translate(None, _INVISIBLE)


class Chunk:
    """A piece of the log, `start` to `end` in `squeezed`, with a margin of its neighbours."""

    def __init__(self, before: bytes, piece: bytes, after: bytes, position: int) -> None:
        lead, body = squeeze(before), squeeze(piece)
        self.source = before + piece + after
        self.squeezed = lead + body + squeeze(after)
        self.folded = self.squeezed.lower()
        self.start, self.end = len(lead), len(lead) + len(body)
        # Added to an offset in `squeezed`, this gives the position in the log.
        self.origin = position - self.start

    def source_offset(self, offset: int) -> int:
        """Return the offset in `source` of a character of `squeezed`."""
        stride = bisect_right(self._visible_before_stride, offset) - 1
        visible = _VISIBLE.finditer(self.source, stride * _STRIDE, (stride + 1) * _STRIDE)
        return next(islice(visible, offset - self._visible_before_stride[stride], None)).start()

    def quote(self, start: int, end: int) -> str:
        """Return the lines that hold a span of `squeezed`, shortened and safe to print."""
        first, last = self.source_offset(start), self.source_offset(end - 1)
        _, line_start, lead = self.source[max(0, first - _QUOTE_BEFORE) : first].rpartition(b"\n")
        if not line_start and first > _QUOTE_BEFORE:
            lead = b"... " + lead.partition(b" ")[2]
        rest = self.source[last : last + _QUOTE_LENGTH].partition(b"\n")[0]
        text = " ".join((lead + self.source[first:last] + rest).decode(errors="ignore").split())
        return printable(text if len(text) <= _QUOTE_LENGTH else text[:_QUOTE_LENGTH] + "...")

    @cached_property
    def _visible_before_stride(self) -> list[int]:
        strides = (self.source[at : at + _STRIDE] for at in range(0, len(self.source), _STRIDE))
        return [0, *accumulate(map(len, map(squeeze, strides)))]


def split_into_chunks(parts: Iterable[str]) -> Iterator[Chunk]:
    before, position = b"", 0
    for piece, following in pairwise(chain(map(_without_colour, _pieces(parts)), [b""])):
        chunk = Chunk(before, piece, following[:_MARGIN], position)
        yield chunk
        before, position = piece[-_MARGIN:], chunk.origin + chunk.end


def _pieces(parts: Iterable[str]) -> Iterator[str]:
    """Yield the same pieces however the text arrives, never cut inside a colour code."""
    pending = ""
    for part in parts:
        pending += part
        start = 0
        while len(pending) - start >= PIECE:
            end = start + PIECE
            if unfinished := _UNFINISHED_ESCAPE.search(pending, end - 32, end):
                end = unfinished.start()
            yield pending[start:end]
            start = end
        pending = pending[start:]
    yield pending


def _without_colour(piece: str) -> bytes:
    text = piece.encode(errors="replace").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return _BARE_COLOUR.sub(b"", _ESCAPE.sub(b"", text))
