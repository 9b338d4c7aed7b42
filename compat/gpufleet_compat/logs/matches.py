"""Finds known messages in a log, with their values and last positions."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpufleet_compat.logs.chunks import Chunk
from gpufleet_compat.logs.patterns import MessagePattern

_MAX_VARIANTS = 32
_WORD = 8
_LEAD = 3000
# A notebook's traceback shows source code, which holds messages that were never printed.
_OPEN_STRING = re.compile(
    rb"""(?:raise[\w.]+\(|\.warn(?:ing)?\(|msg=\(?|\dif)[-\d]*f?["'][^"':]{0,80}\Z"""
)


@dataclass
class LogMatch:
    values: dict[str, str]
    quote: str
    # Where the match ends.
    position: int
    # The text up to its end, squeezed and in lower case.
    lead: str


class LogMatches:
    """Keeps one match for each pattern and set of values, so repeats cost no memory."""

    def __init__(self, patterns: Iterable[MessagePattern]) -> None:
        self._prefilter = _Prefilter(patterns)
        self._variants: dict[MessagePattern, dict[tuple[bytes, ...], LogMatch]] = defaultdict(dict)

    def read(self, chunk: Chunk) -> None:
        for pattern in self._prefilter.candidates(chunk.folded):
            variants = self._variants[pattern]
            for match in _last_of_each_variant(pattern, chunk):
                position = chunk.origin + match.end()
                if known := variants.get(match.groups()):
                    known.position = position
                    continue
                if len(variants) == _MAX_VARIANTS:
                    continue
                values = {name: value.decode() for name, value in match.groupdict().items()}
                quote = chunk.quote(*match.span())
                lead = chunk.folded[max(0, match.end() - _LEAD) : match.end()].decode()
                variants[match.groups()] = LogMatch(values, quote, position, lead)

    def of(self, patterns: Iterable[MessagePattern]) -> list[LogMatch]:
        """Return these patterns' matches, in log order."""
        matches = [match for pattern in patterns for match in self._variants[pattern].values()]
        return sorted(matches, key=lambda match: match.position)


def latest_values(matches: Iterable[LogMatch]) -> dict[str, str]:
    return {name: value for match in matches for name, value in match.values.items()}


def _last_of_each_variant(pattern: MessagePattern, chunk: Chunk) -> Iterator[re.Match[bytes]]:
    text = chunk.folded
    limit = _MAX_VARIANTS if pattern.regex.groups else 1
    done: set[tuple[bytes, ...]] = set()
    for match in pattern.backwards(text, chunk.start, chunk.end):
        if match.groups() in done:
            continue
        if not _OPEN_STRING.search(text, max(0, match.start() - 130), match.start()):
            yield match
            done.add(match.groups())
            if len(done) == limit:
                return


class _Prefilter:
    """Rules out nearly all of several hundred patterns in one pass over a chunk.

    Read as machine words, a text that holds an anchor of 15 characters or more has a whole word
    inside that anchor, at one of eight offsets. So one set intersection finds every candidate.
    """

    def __init__(self, patterns: Iterable[MessagePattern]) -> None:
        self._short: set[MessagePattern] = set()
        self._by_word: dict[int, set[MessagePattern]] = defaultdict(set)
        for pattern in patterns:
            if len(pattern.anchor) < 2 * _WORD - 1:
                self._short.add(pattern)
                continue
            for offset in range(_WORD):
                word = pattern.anchor[-(2 * _WORD - 1) :][offset : offset + _WORD]
                self._by_word[int.from_bytes(word, sys.byteorder)].add(pattern)
        self._words = frozenset(self._by_word)

    def candidates(self, text: bytes) -> list[MessagePattern]:
        words = memoryview(text)[: len(text) - len(text) % _WORD].cast("Q")
        likely = self._short.union(*(self._by_word[w] for w in self._words.intersection(words)))
        present = {anchor for anchor in {pattern.anchor for pattern in likely} if anchor in text}
        return [pattern for pattern in likely if pattern.anchor in present]
