"""Which known messages a log holds, with what values, and where last."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpufleet_compat.logs.chunks import Chunk
from gpufleet_compat.logs.patterns import MessagePattern

_MOST_VARIANTS = 32
_WORD = 8
# A notebook's traceback shows source code, which holds messages that were never printed.
_OPEN_STRING = re.compile(
    rb"""(?:raise[\w.]+\(|\.warn(?:ing)?\(|msg=\(?|\dif)[-\d]*f?["'][^"':]{0,80}\Z"""
)


@dataclass
class LogMatch:
    values: dict[str, str]
    quote: str
    # Of its end.
    position: int


class LogMatches:
    """Keeps one sighting for each wording and set of values, so repeats cost no memory."""

    def __init__(self, wordings: Iterable[MessagePattern]) -> None:
        self._sieve = _Sieve(wordings)
        self._seen: dict[MessagePattern, dict[tuple[bytes, ...], LogMatch]] = defaultdict(dict)

    def read(self, window: Chunk) -> None:
        for wording in self._sieve.candidates(window.folded):
            seen = self._seen[wording]
            for match in _last_of_each_variant(wording, window):
                position = window.origin + match.end()
                if known := seen.get(match.groups()):
                    known.position = position
                    continue
                if len(seen) == _MOST_VARIANTS:
                    continue
                values = {name: value.decode() for name, value in match.groupdict().items()}
                seen[match.groups()] = LogMatch(values, window.quote(*match.span()), position)

    def of(self, wordings: Iterable[MessagePattern]) -> list[LogMatch]:
        """In the order of the log."""
        found = [sighting for wording in wordings for sighting in self._seen[wording].values()]
        return sorted(found, key=lambda sighting: sighting.position)


def _last_of_each_variant(wording: MessagePattern, window: Chunk) -> Iterator[re.Match[bytes]]:
    text = window.folded
    most = _MOST_VARIANTS if wording.pattern.groups else 1
    done: set[tuple[bytes, ...]] = set()
    for match in wording.backwards(text, window.start, window.end):
        if match.groups() in done:
            continue
        if not _OPEN_STRING.search(text, max(0, match.start() - 130), match.start()):
            yield match
            done.add(match.groups())
            if len(done) == most:
                return


class _Sieve:
    """Rules out nearly all of several hundred wordings in one pass over a window.

    Read as machine words, a text that holds an anchor of 15 characters or more has a whole word
    inside that anchor, at one of eight offsets. So one set intersection finds every candidate.
    """

    def __init__(self, wordings: Iterable[MessagePattern]) -> None:
        self._short: set[MessagePattern] = set()
        self._by_word: dict[int, set[MessagePattern]] = defaultdict(set)
        for wording in wordings:
            if len(wording.anchor) < 2 * _WORD - 1:
                self._short.add(wording)
                continue
            for offset in range(_WORD):
                word = wording.anchor[-(2 * _WORD - 1) :][offset : offset + _WORD]
                self._by_word[int.from_bytes(word, sys.byteorder)].add(wording)
        self._words = frozenset(self._by_word)

    def candidates(self, text: bytes) -> list[MessagePattern]:
        words = memoryview(text)[: len(text) - len(text) % _WORD].cast("Q")
        likely = self._short.union(*(self._by_word[w] for w in self._words.intersection(words)))
        present = {anchor for anchor in {wording.anchor for wording in likely} if anchor in text}
        return [wording for wording in likely if wording.anchor in present]
