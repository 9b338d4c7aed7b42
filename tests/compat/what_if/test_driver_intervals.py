"""Every look-up, and the sharing between identical GPUs, gives what judging afresh gives."""

import random
from copy import deepcopy
from functools import cache

import pytest

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.described.facts.synthetic import cudnn_libraries, toolkit_libraries
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.host_gpu import host_gpus
from gpufleet_compat.judge.environment import EnvironmentJudge
from gpufleet_compat.judge.snapshot import judge_environment
from gpufleet_compat.model.status import WORKING, newly_fails
from gpufleet_compat.model.versions import dotted, release_tuple
from gpufleet_compat.what_if.driver_edits import change_driver
from gpufleet_compat.what_if.driver_intervals import (
    ENVIRONMENT,
    driver_intervals,
    judge_with_intervals,
    prediction_in,
    trials_in,
)
from gpufleet_compat.what_if.edits import Edited, WhatIf, differences, not_judged
from gpufleet_compat.what_if.safe_drivers import Trial, driver_fails, try_branches
from gpufleet_proto.facts_pb2 import Driver, Library, VariableSource
from gpufleet_proto.fleet_pb2 import Edit
from gpufleet_proto.images import every_environment
from tests.support.addon_facts import addon, module
from tests.support.image_facts import HOOK, host, image, running, spec, with_compat
from tests.support.snapshots import READ, TF, UNREADABLE, environment, gpu, snapshot

STACKS = [
    "torch==2.6.0",
    "torch==2.9.0",
    "torch==1.13.1",
    "torch==2.6.0+cpu",
    "jax[cuda12]==0.4.30",
    TF,
    f"{TF} torch==2.5.1",
    "tensorflow==2.10.1",
]
CARDS = [
    ("GeForce RTX 3060", "8.6"),
    ("A100", "8.0"),
    ("RTX A5000", "8.6"),
    ("Tesla K80", "3.7"),
    ("GeForce GTX 1080", "6.1"),
    ("GeForce RTX 5090", "12.0"),
]
DRIVERS = ["470.256.02", "535.183.01", "550.120", "570.124.06", "580.95.05"]
CONDITIONS = [
    "cuda>=12.4 brand=tesla,driver>=470,driver<471 brand=geforce,driver>=535,driver<536",
    "cuda>=11.8,arch>=7.0",
    "driver>535.104.05 driver=470",
    "driver<=550.120,driver!=535.183.01",
    "cuda=12.2 nonsense",
]
# What a driver may be compared with, whether or not the intervals have noticed it.
THRESHOLDS = [
    *DRIVERS,
    *("535.104.05", "470.0", "471.0", "450.80.02", "452.39", "525.60.13", "527.41", "580.65.06"),
    *(nvidia.paired_driver(cuda, "linux") for cuda in ("11.7", "12.1", "12.4", "12.8")),
]
on_host = cache(lambda packages: environment("one", *packages.split(), python="3.10"))
in_image = cache(image)


def libcuda(folder, version):
    return Library(name="libcuda.so.1", path=f"{folder}/libcuda.so.1", version=version, probe=READ)


def random_environment(rng):
    if rng.random() < 0.4:
        built = deepcopy(in_image(rng.choice([STACKS[0], STACKS[1], TF])))
        built.image.engine = rng.choice(["docker", "docker", "podman", "apptainer", "other"])
        if rng.random() < 0.7:
            built.image.variables["NVIDIA_REQUIRE_CUDA"] = rng.choice(CONDITIONS)
        if rng.random() < 0.5:
            with_compat(built, *rng.choice([(), (535, 550)]))
        if rng.random() < 0.3:
            system = built.image.system
            system.cache.append(libcuda(system.default_folders[0], rng.choice(DRIVERS)))
        if rng.random() < 0.2:
            running(built, has_gpu_device=False)
    else:
        built = deepcopy(on_host(rng.choice(STACKS)))
    for name in rng.sample(["kernels", "fast-gpu", "extra"], rng.randrange(3)):
        sass, ptx = rng.choice([("80 86", ""), ("", "70"), ("37 61 80", "80")])
        code = module(sass=sass, ptx=ptx, cuda=rng.choice(["11.7", "12.1", "12.8", "13.0", "14.0"]))
        lacks = rng.choice([None, None, None, "absent"])
        on = rng.choice(["torch", None])
        built.sites[0].distributions.append(addon(name, "1.0", code, on=on, lacks=lacks))
        built.sites[0].distributions_probe.CopyFrom(READ)
    for folder in built.folders:
        for part in folder.compiler_parts:
            part.version = "12.4.131"
    if rng.random() < 0.5:
        folder = rng.choice(["/opt/compat", "/opt/compat", "/opt/stubs"])
        own = libcuda(folder, rng.choice([*DRIVERS, None]))
        built.folders.add(path=folder, probe=READ, libraries=[own])
        kinds = VariableSource.ACTIVATION, VariableSource.JUPYTER_KERNEL
        built.variable_sources.add(
            kind=rng.choice(kinds), origin="/k/one/file", variables={"LD_LIBRARY_PATH": folder}
        )
        if rng.random() < 0.4:
            built.variable_sources.add(kind=VariableSource.PROCESS, seen_at=86400)
    if rng.random() < 0.05:
        built.sites[0].builds[0].probe.CopyFrom(UNREADABLE)
    return built


def random_stack(seed):
    rng = random.Random(seed)
    driver, models = rng.choice(DRIVERS), rng.sample(CARDS, 2)
    count = rng.choice([0, 1, 1, 1, 1, 2, 3, 3])
    gpus = [gpu(*rng.choice([models[0], *models]), slot) for slot in range(count)]
    if gpus and rng.random() < 0.25:
        faults = [{"lost": True}, {"recovery_action": "reset"}, {"compute_mode": "prohibited"}]
        fault = rng.choice([*faults, {"bound_to": "vfio-pci"}, {"bound_to": "nouveau"}])
        for card in rng.sample(gpus, rng.randint(1, count)):
            card.MergeFrom(type(card)(**fault))
    made_for = rng.choice([driver, driver, *DRIVERS])
    cdi = spec(made_for, stale=made_for != driver, is_regenerated=rng.random() < 0.4)
    cdi.enables_cuda_compat = rng.random() < 0.7
    state = rng.choice(["runs"] * 5 + ["mismatched", "missing", "unloaded"])
    facts = host(
        specs=[cdi] if rng.random() < 0.5 else [],
        programs=HOOK if rng.random() < 0.9 else (),
        docker=rng.choice([None, "28.0", "29.3"]),
        gpus=gpus,
        driver="none" if state == "missing" else driver,
        module={"mismatched": "525.60.13", "unloaded": "none"}.get(state),
        reads_distributions=True,
    )
    facts.host.os = rng.choice(["linux"] * 5 + ["wsl", "windows"])
    if facts.driver.nvml == Driver.ANSWERED and rng.random() < 0.7:
        facts.driver.max_cuda_version = nvidia.newest_cuda(driver)
        facts.driver.module_is_open = rng.random() < 0.5
        facts.system.cache.append(libcuda("/usr/lib", driver))
    if rng.random() < 0.1:
        facts.environments_probe.CopyFrom(UNREADABLE)
    if rng.random() < 0.95:
        built = random_environment(rng)
        (facts.image_environments if built.HasField("image") else facts.environments).append(built)
    return facts


def about(version):
    """Return the versions at, just under and just over this one, in each of its numbers."""
    numbers = release_tuple(version)
    prefixes = [numbers[:length] for length in range(1, len(numbers) + 1)]
    near = [(*lead, max(last + step, 0)) for *lead, last in prefixes for step in (-1, 0, 1)]
    tails = (), (0,), (9999,)
    return [dotted((*one, *tail)) for one in near for tail in tails if len(one) + len(tail) < 4]


def brief(prediction):
    verdicts = [
        (
            *(v.HasField("environment"), v.framework, v.gpu, v.gpu_id, v.image, v.status, v.was),
            *(v.version, v.cuda_version, v.cudnn_version),
            [(f.status, f.cause, f.component, f.distribution, f.summary) for f in v.findings],
        )
        for v in prediction.verdicts
    ]
    return prediction.applies, sorted(verdicts), without_paths(prediction.not_judged)


def without_paths(reasons):
    return {path and ENVIRONMENT: reason for path, reason in reasons.items()}


def assert_look_ups_are_right(facts, rng, count):
    """Try `count` of the versions about the intervals' ends, and as many of the others."""
    before = JudgedSnapshot(facts)
    stored = driver_intervals(before)
    ends = sorted({v for interval in stored.intervals[1:] for v in about(interval.first)})
    others = [v for threshold in THRESHOLDS for v in about(threshold)]
    others += [*map(str, nvidia.branches())]
    others += [f"{rng.randint(340, 660)}.{rng.randrange(200)}" for _ in range(20)]
    versions = [v for pool in (ends, others) for v in rng.sample(pool, min(count, len(pool)))]
    for version in [facts.driver.library_version or "580", *versions]:
        afresh = WhatIf([Edit(driver=version)]).predict(before)
        assert brief(prediction_in(stored, version)) == brief(afresh), version


def trial_afresh(before, edited, branch, module):
    facts = deepcopy(edited.snapshot)
    for cdi in facts.container_runtime.cdi_specs:
        cdi.is_regenerated = True
    change_driver(facts, str(branch), module)
    after = JudgedSnapshot(facts)
    changed = differences(before, after)
    if driver_fails(facts) or any(
        newly_fails(v) or (v.was in WORKING and v.status not in WORKING) for v in changed
    ):
        return None
    working = sum(verdict.status in WORKING for verdict in after.verdicts)
    return Trial(working, not_judged(after) | edited.doubts)


def assert_trials_are_right(facts, rng, count):
    before = JudgedSnapshot(facts)
    assert trials_in(driver_intervals(before)) == {
        branch: Trial(trial.working_count, without_paths(trial.not_judged))
        for branch, trial in try_branches(before, Edited(facts)).items()
    }
    edits = [{}, {"module": "open"}, {"gpu": "H100"}, {"packages": ["torch==2.7.1"]}]
    edit = Edit(**rng.choice(edits))
    edited = WhatIf([edit]).edited(facts)
    trials = try_branches(before, edited, edit.module)
    for branch in rng.sample(nvidia.branches(verified_only=True), count):
        assert trials.get(branch) == trial_afresh(before, edited, branch, edit.module), branch


@pytest.mark.parametrize("seed", range(50))
def test_a_look_up_gives_what_predicting_afresh_gives(seed):
    assert_look_ups_are_right(random_stack(seed), random.Random(seed), 8)


def with_cuda_compat():
    return host(with_compat(image(), 535, 550), gpus=[gpu("A100", "8.0")])


def with_newer_ptxas():
    built = deepcopy(on_host("jax[cuda12]==0.4.30"))
    for folder in built.folders:
        for part in folder.compiler_parts:
            part.version = "12.4.131"
    return snapshot(built)


def with_cudnn_for_a_later_cuda():
    built = environment("one", "tensorflow-gpu==1.15.5", python="3.7")
    libraries = [*toolkit_libraries("10.0", "linux", ""), *cudnn_libraries("7.6.5", "linux", "")]
    for library in libraries:
        library.built_for_cuda = "10.2"
    facts = snapshot(built, gpus=[gpu("GeForce GTX 1080", "6.1")])
    facts.system.cache.extend(libraries)
    return facts


@pytest.mark.parametrize(
    ("make", "driver", "words"),
    [
        (with_cuda_compat, "545", "cuda-compat library, which does not support driver 545."),
        (with_newer_ptxas, "535.54.03", "The driver is older than ptxas"),
        (with_cudnn_for_a_later_cuda, "430.50", "and its cuDNN for CUDA 10.2"),
    ],
)
def test_the_rules_that_seldom_read_the_driver(make, driver, words):
    (verdict,) = prediction_in(driver_intervals(JudgedSnapshot(make())), driver).verdicts
    assert words in verdict.findings[0].summary
    assert_look_ups_are_right(make(), random.Random(0), 30)


@pytest.mark.parametrize("seed", range(50, 70))
def test_the_safe_branches_are_those_that_judging_each_gives(seed):
    assert_trials_are_right(random_stack(seed), random.Random(seed), 8)


@pytest.mark.parametrize("seed", range(40))
def test_identical_gpus_and_a_shared_replay_change_no_verdict(seed):
    facts = random_stack(seed)
    for built in every_environment(facts):
        judges = ((EnvironmentJudge(facts.system, built), card) for card in host_gpus(facts))
        one_by_one = [verdict for judge, card in judges for verdict in judge.verdicts([card])]
        assert judge_environment(facts, built) == one_by_one
        stored = driver_intervals(JudgedSnapshot(facts))
        assert judge_with_intervals(facts, built) == (one_by_one, stored)


def test_environments_that_fare_alike_give_equal_bytes():
    stacks = [
        snapshot(environment("one", "torch==2.6.0", "numpy==2.1.0"), driver="550.120"),
        snapshot(environment("two", "torch==2.6.0", owner="user2"), driver="570.124.06"),
    ]
    for facts in stacks:
        facts.driver.library_folder = "/usr/lib"
    one, other = (driver_intervals(JudgedSnapshot(facts)) for facts in stacks)
    assert one.SerializeToString(deterministic=True) == other.SerializeToString(deterministic=True)
    assert [interval.first for interval in one.intervals][-1] == "525.60.13.0.0"
    assert prediction_in(one, "none") is None


def test_with_too_many_intervals_a_driver_is_judged_and_the_branches_are_still_known():
    condition = " ".join(f"driver=400.{minor}.1.1.1" for minor in range(80)) + " driver>=560"
    facts = host(image(NVIDIA_REQUIRE_CUDA=condition), driver="570.124.06")
    stored = driver_intervals(JudgedSnapshot(facts))
    assert prediction_in(stored, "580") is None
    assert list(trials_in(stored)) == [b for b in nvidia.branches(verified_only=True) if b >= 560]
