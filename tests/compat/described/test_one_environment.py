"""A list of packages makes one environment, with one copy of each wheel."""

import pytest

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_proto.fleet_pb2 import Edit
from tests.compat.described.asking import outcome, verdict_on
from tests.support.snapshots import TF, environment, snapshot

TORCH = "torch==2.5.1"
CUDNN_8 = "nvidia-cudnn-cu12==8.9.2.26"
NO_CUDA = {"cuda": "none", "cudnn": "none"}


def plan(installed, *packages):
    before = JudgedSnapshot(snapshot(installed))
    return WhatIf([Edit(packages=packages)]).predict(before)


@pytest.mark.parametrize("keys", [{}, NO_CUDA])
@pytest.mark.parametrize(
    ("framework", "wheel"),
    [(TORCH, CUDNN_8), (TF, CUDNN_8), ("torch==2.2.0", "nvidia-cudnn-cu12==9.1.0.70")],
)
def test_a_wheel_of_another_major_replaces_the_frameworks(framework, wheel, keys):
    assert outcome(verdict_on(framework, wheel, **keys)) == "broken cudnn-missing"
    (changed,) = plan(environment("env", framework), wheel).verdicts
    assert (changed.was, outcome(changed)) == ("ok", "broken cudnn-missing")


def test_a_wheel_that_the_build_does_not_use_replaces_nothing():
    assert verdict_on(TORCH, "nvidia-cudnn-cu11==8.9.6.50", **NO_CUDA).status == "ok"
    assert verdict_on("torch==1.12.1", CUDNN_8, **NO_CUDA).status == "ok"
    assert verdict_on("tensorflow==2.18.1", CUDNN_8).status == "ok"
    assert verdict_on(TORCH, CUDNN_8, cudnn="9.1").status == "ok"


def test_a_build_that_was_not_read_may_depend_on_the_replaced_wheel():
    assert verdict_on(f"{TORCH}+cu121", CUDNN_8).status == "unknown"
    assert verdict_on(f"{TORCH}+cu121", "nvidia-cudnn-cu12==9.1.0.70").status == "ok"
