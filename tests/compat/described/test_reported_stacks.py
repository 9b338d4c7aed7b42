"""Stacks from public reports. Their outcomes are model-labelled, from reading each report."""

import json
from pathlib import Path

import pytest

from gpufleet_compat.model.status import WORKING
from tests.compat.described.asking import verdict_on

LINES = (Path(__file__).parent / "reported-stacks.jsonl").read_text("utf-8").splitlines()
# Weak reports that the rules contradict on purpose.
DISPUTED = {
    "tf22-win-rtx3090": "CUDA 10 may start on Ampere, but its results cannot be trusted",
    "torch13-k40m": "the report is of conda's build, and PyPI's 1.3.0 has code for this GPU",
}


def as_parameter(case):
    reason = DISPUTED.get(case["id"])
    marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
    return pytest.param(case, id=case["id"], marks=marks)


@pytest.mark.parametrize("case", [as_parameter(json.loads(line)) for line in LINES])
def test_the_verdict_is_what_was_reported(case):
    verdict = verdict_on(**case["stack"])
    if case["status"] == "ok":
        # People who report success seldom mention a slow start.
        assert verdict.status in WORKING
    else:
        assert verdict.status == case["status"]
        assert {f.cause for f in verdict.findings} & {case["cause"], *case.get("also", [])}
