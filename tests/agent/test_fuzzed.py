"""The fuzzer's seeds, and the inputs with which it once found a fault."""

from pathlib import Path

import pytest

from tools.fuzz.targets import SEEDS, TARGETS

FOUND = sorted(Path(__file__).with_name("fuzzed").glob("*"))


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.name)
def test_what_the_fuzzer_found_is_read_or_refused(path):
    assert TARGETS[path.name.partition("-")[0]](path.read_bytes()) is None


@pytest.mark.parametrize("target", TARGETS)
def test_each_target_takes_its_seeds(target):
    assert {TARGETS[target](seed) for seed in [b"", *SEEDS.get(target, ())]} == {None}
