import pytest

from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.facts_pb2 import CompiledModule
from tests.support.addon_facts import addon, module, reported, with_addons
from tests.support.snapshots import UNREADABLE, gpu

GUARDED, ON_DEMAND = CompiledModule.GUARDED, CompiledModule.ON_DEMAND
OK, TOO_OLD, TOO_NEW = ("ok", []), ("broken", ["gpu-too-old"]), ("broken", ["gpu-too-new"])
GENERAL = module("_C.so", "70 75 80 90")


def judged(*modules, capability="8.6", driver="550.120", name="kernels", on="torch"):
    installed = with_addons(
        addon(name, "1.0", *modules, on=on), packages=["torch==2.6.0"] * bool(on)
    )
    (verdict,) = judge(reported(installed, gpus=[gpu("A card", capability)], driver=driver))
    return verdict


def outcome(*modules, **facts):
    verdict = judged(*modules, **facts)
    return verdict.status, [finding.cause for finding in verdict.findings]


@pytest.mark.parametrize("on", ["torch", None])
@pytest.mark.parametrize(
    ("sass", "ptx", "capability", "expected"),
    [
        ("80", "", "8.6", OK),
        ("80 90", "90", "7.5", TOO_OLD),
        ("70 75", "", "8.6", TOO_NEW),
        ("70", "70", "8.6", ("degraded", ["ptx-jit"])),
        ("90a", "", "9.0", OK),
        ("90a", "90a", "8.6", TOO_OLD),
        ("80a", "80a", "8.6", TOO_NEW),
        ("80f", "", "8.6", OK),
        ("80f", "80f", "9.0", TOO_NEW),
    ],
)
def test_a_required_module_must_have_code_for_the_card(sass, ptx, capability, expected, on):
    assert outcome(module(sass=sass, ptx=ptx), capability=capability, on=on) == expected


def test_the_finding_names_the_distribution_the_file_and_its_targets():
    (finding,) = judged(module(sass="90a")).findings
    assert finding.distribution == "kernels"
    assert "/site/_C.so has machine code for 9.0a, and PTX for none." in finding.evidence


@pytest.mark.parametrize(
    ("modules", "capability", "expected"),
    [
        ([GENERAL, module("_hopper.so", "90a")], "8.6", OK),
        ([GENERAL, module("_attention.so", "80 90")], "7.5", OK),
        ([GENERAL, module("_attention.so", "80", "80")], "9.0", OK),
        ([module("_sm80.so", "80"), module("_sm90.so", "90a")], "8.6", OK),
        ([GENERAL, module("_ops.so", "70 80")], "9.0", TOO_NEW),
        ([GENERAL, module("_hopper.so", "90a")], "6.1", TOO_OLD),
        ([module(sass="90a", use=ON_DEMAND)], "8.6", OK),
        ([module(sass="90a", use=GUARDED)], "8.6", OK),
        ([module(sass="80 90", use=ON_DEMAND)], "7.5", ("ok", ["gpu-too-old"])),
        ([module("libnvjpeg.so.12", "50 70 80"), module(sass="90")], "8.6", TOO_OLD),
        (
            [module("lib118.so", "50 70 80", use=ON_DEMAND), module("lib128.so", "80 90")],
            "7.5",
            TOO_OLD,
        ),
    ],
)
def test_modules_for_some_cards_only_raise_no_alarm(modules, capability, expected):
    assert outcome(*modules, capability=capability) == expected


@pytest.mark.parametrize(
    ("compiled", "driver", "causes"),
    [
        (module(sass="80", cuda="12.8"), "550.120", []),
        (module(sass="80", cuda="13"), "550.120", ["driver-too-old"]),
        (module(sass="80", cuda="13"), "580.95.05", []),
        (module(sass="70", ptx="70", cuda="12.8"), "550.120", ["driver-too-old", "ptx-jit"]),
        (module(sass="70", ptx="70", cuda="12.8"), "570.133.07", ["ptx-jit"]),
    ],
)
def test_its_cuda_must_suit_the_driver(compiled, driver, causes):
    assert outcome(compiled, driver=driver)[1] == causes


def test_what_stops_the_framework_is_said_once():
    (finding,) = judged(GENERAL, capability="12.0", driver="570.133.07").findings
    assert (finding.cause, finding.distribution) == ("gpu-too-new", "")


@pytest.mark.parametrize(
    ("name", "use", "status"),
    [
        ("boosting", ON_DEMAND, "cpu-only"),
        ("catboost", CompiledModule.REQUIRED, "cpu-only"),
        ("boosting-gpu", ON_DEMAND, "broken"),
    ],
)
def test_a_package_that_only_may_use_a_gpu_is_left_on_the_cpu(name, use, status):
    kernels = module(sass="80 90", use=use)
    assert outcome(kernels, name=name, on=None) == OK
    assert outcome(kernels, name=name, on=None, capability="6.1") == (status, ["gpu-too-old"])


def test_damaged_gpu_code_is_unknown():
    damaged = module()
    damaged.gpu_code.probe.CopyFrom(UNREADABLE)
    assert judged(damaged).status == "unknown"
