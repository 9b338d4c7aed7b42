"""The fuzzer's seeds, and any input with which it has found a fault."""

from pathlib import Path

import pytest

from tools.fuzz.targets import SEEDS, TARGETS

FOUND = Path(__file__).with_name("fuzzed")


@pytest.mark.parametrize("target", TARGETS)
def test_each_input_is_read_or_refused(target):
    """A target makes its own assertions."""
    found = [path.read_bytes() for path in sorted(FOUND.glob(f"{target}-*"))]
    for content in [b"", *SEEDS.get(target, ()), *found]:
        TARGETS[target](content)
