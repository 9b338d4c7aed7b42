"""The fuzzer's seeds, and any input with which it has found a fault."""

from pathlib import Path

import pytest

from tools.fuzz.targets import SEEDS, TARGETS

REGRESSIONS = Path(__file__).with_name("fuzzed")


@pytest.mark.parametrize("target", TARGETS)
def test_each_input_is_read_or_refused(target):
    """Run each target, which makes its own assertions."""
    regressions = [path.read_bytes() for path in sorted(REGRESSIONS.glob(f"{target}-*"))]
    for content in [b"", *SEEDS.get(target, ()), *regressions]:
        TARGETS[target](content)
