"""The fix that is offered mends the whole environment, or is not offered."""

import pytest

from gpufleet_compat.fixes import steps
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.what_if.step_edits import after
from gpufleet_compat.what_if.whole_fix import give_whole_fixes, whole_fix
from gpufleet_proto.facts_pb2 import Package
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

BLACKWELL = {"gpus": [gpu("RTX 5090", "12.0")], "driver": "580.65"}


def fixed(env, **host):
    """Return the whole fix, and the statuses after its steps."""
    machine = snapshot(env, **host)
    machine.system.glibc_version = "2.36"
    whole = whole_fix(machine, env)
    for step in whole.fix.steps:
        machine = after(machine, step)
    return whole, [verdict.status for verdict in judge(machine)]


def packages(whole):
    return [(step.action, *step.packages) for step in whole.fix.steps]


def with_addons(env, installer="pip", **versions):
    for name, version in versions.items():
        package = Package(name=name, version=version, installer=installer)
        env.sites[0].distributions.add(package=package, probe=env.probe)
    return env


def test_a_working_environment_gets_no_steps():
    whole, statuses = fixed(environment())
    assert (whole.fix.steps, whole.left, whole.obstacle, statuses) == ((), [], "", ["ok"])


def test_plain_tensorflow_gets_its_libraries_and_its_compiler_in_one_command():
    whole, statuses = fixed(environment("a", "tensorflow==2.18.1"))
    (command,) = whole.fix.commands
    assert "nvidia-cudnn-cu12==9.3.0.75" in command
    assert "nvidia-cuda-nvcc-cu12" in command
    assert statuses == ["ok"]


def test_every_finding_that_it_mends_is_given_the_whole_fix():
    machine = snapshot(environment("a", "tensorflow==2.18.1"))
    (verdict,) = verdicts = judge(machine)
    give_whole_fixes(machine, verdicts)
    (fix,) = {finding.fix for finding in verdict.findings}
    assert len(verdict.findings) > 1
    assert "nvcc" in fix


def test_companions_move_with_their_framework():
    env = with_addons(environment("a", "torch==2.6.0"), torchvision="0.21.0", torchaudio="2.6.0")
    whole, statuses = fixed(env, **BLACKWELL)
    ((action, torch, *others),) = packages(whole)
    minor = int(torch.split(".")[1])
    assert (action, statuses) == ("install", ["ok"])
    assert minor > 6
    assert [text.rsplit(".", 1)[0] for text in others] == [
        f"torchaudio==2.{minor}",
        f"torchvision==0.{minor + 15}",
    ]


def test_a_cpu_build_of_the_same_release_is_removed_first_as_pip_would_keep_it():
    env = with_addons(environment("a", "torch==2.6.0+cpu"), torchvision="0.21.0+cpu")
    whole, statuses = fixed(env)
    assert packages(whole)[0] == ("uninstall", "torch", "torchvision")
    assert packages(whole)[1][:2] == ("install", "torch==2.6.0")
    assert statuses == ["ok"]


@pytest.mark.parametrize(
    ("manager", "removal", "installation"),
    [
        ("conda", "conda remove -y -p /home/user1/a --force pytorch", "-m pip install torch==1.11"),
        ("pixi", "pixi remove --manifest-path /home/user1/a pytorch", "--pypi torch==1.11.0"),
    ],
)
def test_condas_cpu_build_is_removed_by_conda(manager, removal, installation):
    env = environment("a", "torch==1.11.0+cpu", python="3.10")
    env.kind, env.manager = "conda", manager
    for package in env.sites[0].packages:
        package.installer = "conda"
    env.conda_packages.add(name="pytorch", version="1.11.0", build="cpu_py310")
    whole, statuses = fixed(env, gpus=[gpu("RTX 2080", "7.5")])
    assert whole.fix.commands[0] == removal
    assert any(installation in command for command in whole.fix.commands)
    assert statuses == ["ok"]


def test_condas_cudnn_is_foreseen_from_its_range():
    env = environment("a", "tensorflow==2.10.1", python="3.10")
    env.kind = "conda"
    step = steps.conda_install("cudatoolkit=11.2", "cudnn>=8.1,<9")
    (verdict,) = judge(after(snapshot(env), step))
    assert (verdict.cuda_version, verdict.cudnn_version[0]) == ("11.2", "8")


def test_a_cpu_build_beside_a_gpu_build_is_left_as_it_is():
    whole, _ = fixed(environment("a", "torch==2.6.0+cpu", TF, OLD_CUDNN))
    assert packages(whole) == [("install", "nvidia-cudnn-cu12==9.3.0.75")]


def test_each_of_two_cpu_builds_is_given_its_own_fix():
    machine = snapshot(environment("a", "torch==2.6.0+cpu", "jax==0.4.38"))
    verdicts = judge(machine)
    give_whole_fixes(machine, verdicts)
    installed = {v.framework: v.findings[0].steps[-1].packages[0] for v in verdicts}
    assert installed == {"torch": "torch==2.6.0", "jax": "jax[cuda12]==0.4.38"}


def test_a_new_framework_makes_the_fix_of_its_libraries_needless():
    whole, statuses = fixed(environment("a", "tensorflow==2.18.1"), driver="470.256.02")
    # That release's own cuDNN fails with this glibc.
    assert packages(whole)[1:] == [("install", "nvidia-cudnn-cu11>=8.9,<9")]
    assert not any("cu12" in command for command in whole.fix.commands)
    assert statuses == ["ok"]


@pytest.mark.parametrize("manager", ["uv-project", "poetry"])
def test_a_project_whose_pins_forbid_the_fix_is_told_to_split(manager):
    env = environment(
        ".venv", "torch==2.6.0", "tensorflow==2.18.1", "nvidia-cuda-nvcc-cu12==12.5.82"
    )
    assert packages(fixed(env)[0]) == [("install", "nvidia-cudnn-cu12==9.3.0.75")]
    env.manager = manager
    whole, _ = fixed(env)
    assert not whole.fix.steps
    assert "requires nvidia-cudnn-cu12==9.1.0.70. Give torch an env" in whole.left[0].fix


def test_nothing_is_installed_for_a_gpu_that_no_build_supports():
    env = environment("a", "tensorflow==2.18.1", python="3.12")
    whole, _ = fixed(env, gpus=[gpu("GTX 780", "3.5")], driver="470.256.02")
    assert not whole.fix.steps
    assert any("No published build" in finding.fix for finding in whole.left)


def test_where_no_build_suits_both_gpus_the_one_that_is_there_is_mended():
    env = environment("a", "torch==2.6.0", "nvidia-cudnn-cu12==8.9.7.29")
    gpus = [gpu("GTX 980", "5.2"), gpu("RTX 5090", "12.0", slot=2)]
    whole, statuses = fixed(env, gpus=gpus, driver="580.65")
    assert packages(whole) == [("install", "nvidia-cudnn-cu12==9.1.0.70")]
    assert statuses == ["ok", "broken"]
    assert [finding.cause for finding in whole.left] == ["gpu-too-new"]
