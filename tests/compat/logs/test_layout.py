"""How a log is wrapped, coloured or cut changes nothing but the quoted evidence."""

import re
import textwrap
from collections.abc import Iterable

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet_compat.explanation import explain
from gpufleet_compat.logs.chunks import PIECE, squeeze
from gpufleet_compat.logs.signatures import SIGNATURES
from tests.compat.logs.samples import SAMPLES

quick = settings(derandomize=True, database=None, deadline=None, max_examples=150)
logs = st.sampled_from([log for log, _, _ in SAMPLES.values()])
PATTERNS = [pattern for signature in SIGNATURES for pattern in signature.patterns]
EXAMPLE_VALUES = {
    "library": "libcudnn.so.8",
    "soname": "libcublas.so.11",
    "capability": "8.6",
    "sm": "86",
    "targets": "sm_70",
    "instructions": "AVX",
    "variant": "cu126",
}


def meaning(chunks: Iterable[str]) -> list[tuple[str, ...]]:
    return [(f.cause, f.role, f.status, f.summary, f.fix) for f in explain(chunks)]


def filled(text: str, version: str) -> str:
    return re.sub(r"\{([a-z]+)\}", lambda name: EXAMPLE_VALUES.get(name[1], version), text)


@quick
@given(logs, st.integers(1, 120), st.sampled_from(["\n", "\r\n"]))
def test_wrapping_at_any_column(log, width, end):
    rows = [line[at : at + width] for line in log.splitlines() for at in range(0, len(line), width)]
    assert meaning([end.join(rows)]) == meaning([log])


@quick
@given(logs, st.integers(20, 120), st.sampled_from(["", "> ", "| ", "│ "]))
def test_wrapping_between_words_with_a_margin(log, width, margin):
    wrapped = "\n".join(textwrap.fill(line, width) for line in log.splitlines())
    assert meaning([textwrap.indent(wrapped, margin)]) == meaning([log])


@quick
@given(logs, st.integers(1, 40), st.sampled_from(["\x1b[0;31m", "\x1b[2K", "[38;5;28m"]))
def test_colour_codes(log, step, code):
    coloured = code.join(log[at : at + step] for at in range(0, len(log), step))
    assert explain([coloured]) == explain([log])


@quick
@given(logs, st.integers(1, 64))
def test_chunk_boundaries(log, size):
    assert explain(log[at : at + size] for at in range(0, len(log), size)) == explain([log])


@settings(quick, max_examples=60)
@given(logs, st.integers(0, 300))
def test_a_message_across_two_chunks(log, overhang):
    filler = "." * (PIECE - overhang - 1) + "\n"
    assert meaning([filler, "\x1b[1m".join(log)]) == meaning([log])


@quick
@given(st.lists(st.text() | st.sampled_from(["Error:", "Traceback (most recent call last)"])))
def test_arbitrary_text_never_raises(chunks):
    explain(chunks)


@pytest.mark.parametrize("version", ["0", "9", "12.4", "999999.1.2.3"])
def test_every_pattern_is_safe_with_odd_versions(version):
    for pattern in PATTERNS:
        if pattern.regex.groups:
            explain([filled(pattern.text, version)])


def test_every_pattern_matches_its_own_text():
    for pattern in PATTERNS:
        squeezed = squeeze(filled(pattern.text, "9").encode()).lower()
        assert pattern.regex.fullmatch(squeezed), pattern.text
        assert pattern.head, pattern.text
