"""What a planned change does to the add-ons that stay."""

import pytest

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_proto.fleet_pb2 import Edit
from tests.support.addon_facts import addon, module, reported, with_addons
from tests.support.snapshots import READ


def predict(distribution, **edit):
    facts = reported(with_addons(distribution), driver="580.95.05")
    return WhatIf([Edit(**edit)]).predict(JudgedSnapshot(facts))


def effect(distribution, **edit):
    verdicts = predict(distribution, **edit).verdicts
    return [(v.was, v.status, v.findings[0].cause, v.findings[0].distribution) for v in verdicts]


@pytest.mark.parametrize(
    ("gpu", "expected"), [("T4", [("ok", "broken", "gpu-too-old", "kernels")]), ("A100", [])]
)
def test_another_card_must_suit_the_add_on_too(gpu, expected):
    assert effect(addon("kernels", "1.0", module(sass="80 90")), gpu=gpu) == expected


def linking_torch(name, version):
    linked = module(f"{name}/lib/lib{name}.so", needed=["libtorch_cuda.so"], symbols_probe=READ)
    return addon(name, version, linked)


def test_the_catalogue_tells_that_another_framework_release_breaks_it():
    assert effect(linking_torch("torchaudio", "2.6.0"), packages=["torch==2.9.0"]) == [
        ("ok", "broken", "package-conflict", "torchaudio")
    ]


def test_one_that_the_catalogue_lacks_is_named_as_not_judged():
    (why,) = predict(linking_torch("kernels", "1.0"), packages=["torch==2.9.0"]).not_judged.values()
    assert "kernels" in why
