"""A list of packages makes one environment, with one copy of each wheel."""

import pytest

from gpufleet_compat.described.description import describe
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.verdicts import judge_description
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
    verdict = verdict_on(framework, wheel, **keys)
    assert (outcome(verdict), "cudnn" in verdict.assumed) == ("broken cudnn-missing", False)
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


def statuses(*packages):
    verdicts = judge_description(describe([{"packages": list(packages)}, NO_CUDA]))
    return {verdict.framework: outcome(verdict) for verdict in verdicts}


def test_frameworks_whose_pins_exclude_each_other_cannot_be_installed():
    assert all("broken" in status for status in statuses(TORCH, TF).values())
    (conflict,) = resolve(PackageLines([TORCH, TF])).conflicts
    assert "tensorflow 2.18.1 requires nvidia-cublas-cu12==12.5.3.2, but torch 2.5.1" in conflict
    assert not resolve(PackageLines([TORCH, "tensorflow==2.18.1"])).conflicts
    assert not resolve(PackageLines([TORCH, TF]), "windows").conflicts


def test_where_pip_could_go_back_to_another_release_it_is_unknown():
    assert statuses(TORCH, "tensorflow[and-cuda]<2.19")["torch"] == "unknown undetermined"


def test_a_frozen_environment_is_judged_by_its_one_copy_of_each_wheel():
    wheels = [f"{p.name}=={p.version}" for p in environment("env", TF).sites[0].packages]
    frozen = [line for line in wheels if line.startswith("nvidia-")]
    assert statuses(TORCH, "tensorflow==2.18.1", *frozen) == {"tensorflow": "ok", "torch": "ok"}
    frozen = [line.replace("9.3.0.75", "9.1.0.70") for line in frozen]
    assert statuses(TORCH, "tensorflow==2.18.1", *frozen) == {
        "tensorflow": "broken cudnn-too-old",
        "torch": "ok",
    }


def test_a_wheel_that_both_frameworks_accept_is_installed_once():
    both = environment("env", "torch==2.7.1", "jax[cuda12]==0.4.35")
    versions = {package.name: package.version for package in both.sites[0].packages}
    assert versions["nvidia-cudnn-cu12"] == "9.5.1.17"


def test_a_plan_installs_no_build_that_lacks_a_wheel_for_that_python():
    prediction = plan(environment("env", TF, python="3.12"), "tensorflow==2.10.0")
    assert not prediction.applies
    assert (
        "pip has no tensorflow 2.10.0 for Python 3.12" in prediction.not_judged["/home/user1/env"]
    )
