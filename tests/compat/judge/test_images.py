import random

import pytest

from gpufleet_compat.containers.conditions import is_met
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.host_gpu import host_gpus
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.model.environment_names import environment_name
from gpufleet_compat.what_if.edits import Edited, WhatIf
from gpufleet_compat.what_if.safe_drivers import try_branches
from gpufleet_proto.fleet_pb2 import Edit
from gpufleet_proto.images import name_and_path_in, place_of
from tests.support.image_facts import COMPAT, HOOK, host, image, running, spec, with_compat
from tests.support.snapshots import READ, UNREADABLE, environment, gpu

A100 = [gpu("NVIDIA A100-PCIE-40GB", "8.0")]
NEEDS_12_8 = "cuda>=12.8 brand=tesla,driver>=550,driver<551 brand=nvidia,driver>=550,driver<551"
AT_RUN_TIME = "/var/run/cdi/nvidia.yaml"


def outcome(snapshot):
    return "; ".join(
        " ".join([verdict.status, *(finding.cause for finding in verdict.findings)])
        for verdict in judge(snapshot)
    )


def demanding(engine="docker", condition=NEEDS_12_8, **variables):
    return image(engine=engine, NVIDIA_REQUIRE_CUDA=condition, **variables)


@pytest.mark.parametrize(
    ("snapshot", "expected"),
    [
        (host(demanding()), "broken driver-too-old"),
        (host(demanding(), gpus=A100), "ok"),
        (host(demanding(), gpus=A100, driver="560.35"), "broken driver-too-old"),
        (host(demanding(), driver="570.86"), "ok"),
        (host(demanding(), gpus=[gpu("NVIDIA RTX A6000")]), "unknown driver-too-old"),
        (host(demanding(NVIDIA_DISABLE_REQUIRE="true")), "ok"),
        (host(demanding(NVIDIA_DISABLE_REQUIRE="yes")), "broken driver-too-old"),
        (host(demanding(condition="cuda=>12")), "broken container-runtime"),
        (host(image(CUDA_VERSION="12.8.1")), "broken driver-too-old"),
        (host(image(NVIDIA_REQUIRE_ARCH="arch>=9.0")), "broken gpu-too-old"),
        (host(image(NVIDIA_REQUIRE_JETPACK="csv-mounts=all")), "ok"),
        (host(image(NVIDIA_DRIVER_CAPABILITIES="utility")), "broken container-runtime"),
        (host(demanding("apptainer"), programs=()), "ok driver-too-old"),
        (host(demanding("podman"), specs=[spec()]), "ok driver-too-old"),
        (host(demanding("enroot"), programs=[*HOOK, "enroot"]), "broken driver-too-old"),
        (host(demanding(), specs=[spec()], docker="28.1.1"), "broken driver-too-old"),
        (host(demanding(), specs=[spec()], docker="29.2.0"), "ok driver-too-old"),
        (host(demanding(), specs=[spec()]), "unknown driver-too-old"),
    ],
)
def test_conditions_count_only_in_the_mode_that_enforces_them(snapshot, expected):
    assert outcome(snapshot) == expected


def test_conditions_are_ors_of_ands():
    rng, (on,) = random.Random(1), host_gpus(host())
    terms = {"cuda>=12.4": True, "cuda>12.4.0": False, "driver<551": True, "driver=550": False}
    terms |= {"arch=8.6": True, "arch!=8.6": False, "brand=GeForce": True, "brand=tesla": False}
    for _ in range(200):
        groups = [rng.sample(sorted(terms), rng.randint(1, 3)) for _ in range(rng.randint(1, 3))]
        expected = any(all(map(terms.get, group)) for group in groups)
        assert is_met(" ".join(map(",".join, groups)), on) is expected


def test_cuda_compat_is_loaded_where_the_toolkit_prefers_it():
    cuda_12 = {"driver": "470.256.02", "gpus": A100}
    assert outcome(host(image(), **cuda_12)) == "broken driver-too-old"
    (verdict,) = judge(host(with_compat(image()), **cuda_12))
    assert (verdict.status, verdict.libraries["libcuda.so.1"]) == ("ok", COMPAT)
    assert outcome(host(with_compat(image(engine="apptainer")), **cuda_12)).startswith("broken")
    assert outcome(host(with_compat(image(), 535), **cuda_12)) == "broken driver-mismatch"
    assert outcome(host(with_compat(image()), driver="580.65")) == "ok"
    (on_geforce,) = judge(host(with_compat(image())))
    assert on_geforce.findings[0].fix.endswith("\nRUN rm -r /usr/local/cuda/compat")


@pytest.mark.parametrize(
    ("branch", "has_hook", "is_loaded"),
    [(550, True, True), (535, True, False), (550, False, False)],
)
def test_a_cdi_spec_goes_by_the_note_if_it_has_the_hook(branch, has_hook, is_loaded):
    inside = with_compat(image(engine="podman"), branch)
    (verdict,) = judge(host(inside, specs=[spec(enables_cuda_compat=has_hook)], gpus=A100))
    assert (verdict.status, verdict.libraries["libcuda.so.1"] == COMPAT) == ("ok", is_loaded)


def test_a_driver_that_was_mounted_in_earlier_is_not_the_image_s():
    inside = image()
    path = "/usr/lib/x86_64-linux-gnu/libcuda.so.1"
    inside.image.system.cache.add(name="libcuda.so.1", path=path, version="570.86", probe=READ)
    assert outcome(host(inside)) == "broken driver-mismatch"
    inside.image.read_while_running = True
    assert outcome(host(inside)) == "ok"


STALE = spec("535.183.01", stale=True)
BROKEN = "broken container-runtime"


@pytest.mark.parametrize(
    ("snapshot", "expected"),
    [
        (host(image(), programs=()), BROKEN),
        (host(image(engine="podman")), BROKEN),
        (host(image(engine="apptainer"), programs=()), "ok"),
        (host(image(engine="enroot"), programs=()), "ok"),
        (host(image("tensorflow-cpu==2.17.1"), programs=()), "cpu-only cpu-build"),
        (host(image(), programs=(), gpus=[], driver="none"), "cpu-only no-gpu"),
        (host(programs=()), "ok"),
        (host(specs=[STALE]), BROKEN),
        (host(image(engine="podman"), specs=[STALE]), BROKEN),
        (host(image(), specs=[STALE], docker="27.0.1"), f"{BROKEN}; ok"),
        (host(environments=[environment()], specs=[STALE]), f"{BROKEN}; ok"),
        (host(image(engine="podman"), specs=[STALE, spec(path=AT_RUN_TIME)]), "ok"),
        (host(specs=[spec(), spec(path="/etc/cdi/nvidia.json")]), BROKEN),
        (host(running(image(), has_gpu_device=False)), BROKEN),
        (host(running(image(), has_gpu_device=True, driver_version="")), BROKEN),
        (host(running(image(), has_gpu_device=True, driver_version="550.120")), "ok"),
        (host(running(image(), has_gpu_device=False, frameworks=[])), "ok"),
        (
            host(running(image(), has_gpu_device=False, variables={"CUDA_VISIBLE_DEVICES": ""})),
            "ok",
        ),
    ],
)
def test_the_runtime(snapshot, expected):
    assert outcome(snapshot) == expected


def test_a_container_that_outlived_its_kernel_module_has_lost_the_gpu():
    snapshot = host(running(image(), has_gpu_device=True, driver_version="535.183.01"))
    snapshot.driver.module_version = "550.120"
    assert "lost the GPU" in judge(snapshot)[0].findings[0].summary


def test_what_was_not_read_is_unknown():
    snapshot = host(image(), programs=())
    snapshot.container_runtime.probe.CopyFrom(UNREADABLE)
    assert outcome(snapshot) == "unknown container-runtime"
    damaged = host()
    damaged.image_environments.add(path="/", probe=UNREADABLE, image={"name": "/data/a.sif"})
    (verdict,) = judge(damaged)
    assert (verdict.status, verdict.image) == ("unknown", "/data/a.sif")


def test_a_fix_names_a_tag_or_a_dockerfile_line_and_has_nothing_to_run():
    official = image(name="pytorch/pytorch:2.6.0-cuda12.4-cudnn9-runtime")
    old_cudnn = image("tensorflow[and-cuda]==2.18.1 nvidia-cudnn-cu12==9.1.0.70")
    (for_driver,) = judge(host(official, driver="470.256.02"))[0].findings
    (for_cudnn,) = judge(host(old_cudnn))[0].findings
    assert "pytorch/pytorch:2.6.0-cuda11.8-cudnn9-runtime" in for_driver.fix
    assert "Dockerfile" in for_cudnn.fix
    assert "\nRUN /opt/venv/bin/python -m pip install" in for_cudnn.fix
    assert not any(found.steps or found.commands for found in (for_driver, for_cudnn))


def planned(snapshot, **edit):
    verdicts = WhatIf([Edit(**edit)]).predict(JudgedSnapshot(snapshot)).verdicts
    return [verdict.findings[0].cause for verdict in verdicts]


def test_a_plan_warns_of_a_spec_that_nothing_writes_anew():
    by_hand, by_unit = spec(), spec(path=AT_RUN_TIME, is_regenerated=True)
    assert planned(host(specs=[by_hand]), driver="570") == ["container-runtime"]
    assert planned(host(specs=[by_hand]), driver="550.144.03") == ["container-runtime"]
    assert planned(host(specs=[by_hand]), driver="550.120") == []
    assert planned(host(specs=[by_hand, by_unit]), driver="570") == []
    snapshot = host(specs=[by_hand])
    assert 570 in try_branches(JudgedSnapshot(snapshot), Edited(snapshot))


def test_a_plan_changes_nothing_inside_an_image():
    assert planned(host(image()), packages=["torch==1.7.1"], remove_cuda="12") == []


@pytest.mark.parametrize(
    ("name", "owner", "short"),
    [
        ("lab/train:v1", "user1", "lab/train:v1"),
        ("train@sha256:ab", "user1", "train@sha256:ab"),
        ("train@sha256:ab", "root", "train@sha256:ab"),
        ("/data/a#/b@c.sif", "user1", "b@c.sif"),
    ],
)
def test_a_place_gives_its_image_s_name_back(name, owner, short):
    place = place_of(image(name=name, owner=owner))
    assert (name_and_path_in(place), environment_name(place)) == ((name, "/opt/venv"), short)
