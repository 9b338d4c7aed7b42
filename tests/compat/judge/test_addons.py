import pytest

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.cache_key import NormalisedEnvironment, NormalisedHost
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_proto.facts_pb2 import Probe, Site
from gpufleet_proto.fleet_pb2 import Edit
from tests.support.addon_facts import TORCH, addon, module, reported, with_addons
from tests.support.snapshots import READ, UNREADABLE, environment, gpu, snapshot

KERNELS = addon("kernels", "1.0", module(sass="80"))


def outcomes(installed):
    return [
        (verdict.framework, verdict.status, [finding.distribution for finding in verdict.findings])
        for verdict in judge(reported(installed))
    ]


def test_each_fault_is_in_the_verdict_that_it_belongs_to():
    assert outcomes(with_addons(addon(lacks="x"))) == [("torch", "broken", ["kernels"])]
    assert outcomes(with_addons(addon("images", on=None))) == [("torch", "ok", [])]
    images = addon("images", on=None, lacks="x")
    assert outcomes(with_addons(images)) == [("torch", "ok", []), ("images", "broken", ["images"])]
    assert outcomes(with_addons(images, addon(imports=["images"]))) == [
        ("torch", "broken", ["images"])
    ]


def test_a_copy_that_another_site_hides_is_not_judged():
    installed = with_addons(addon(lacks="x"))
    path = "/home/user1/.local/lib/python3.11/site-packages"
    installed.sites.add(path=path, role=Site.USER, probe=READ, distributions=[KERNELS])
    assert outcomes(installed) == [("torch", "ok", [])]


def test_an_environment_with_no_gpu_package_has_one_verdict():
    installed = with_addons(packages=())
    assert outcomes(installed) == [("", "cpu-only", [""])]
    installed.interpreter.probe.state = Probe.ABSENT
    assert outcomes(installed) == [("", "broken", [""])]


def test_what_was_not_read_is_unknown():
    assert outcomes(with_addons(addon(probe=UNREADABLE))) == [("torch", "unknown", ["kernels"])]
    installed = with_addons()
    installed.sites[0].distributions_probe.CopyFrom(UNREADABLE)
    assert outcomes(installed) == [("torch", "unknown", [""])]


def test_ok_lists_what_was_checked():
    (verdict,) = judge(reported(with_addons(KERNELS)))
    assert (verdict.status, verdict.not_judged) == ("ok", [])
    assert verdict.checked[0].startswith("torch 2.6.0")
    assert verdict.checked[1:] == ["kernels 1.0: files, imports, GPU code, driver"]
    (without_gpu,) = judge(reported(with_addons(KERNELS), gpus=[], driver="none"))
    assert without_gpu.checked[1:] == ["kernels 1.0: files, imports"]


def test_an_older_agent_s_ok_says_that_add_ons_were_not_checked():
    installed = environment("vision", TORCH)
    installed.sites[0].ClearField("distributions_probe")
    (verdict,) = judge(snapshot(installed))
    assert (verdict.status, len(verdict.checked)) == ("ok", 1)
    assert "add-ons" in verdict.not_judged[0]


def test_the_import_rules_run_once_for_all_gpus(monkeypatch):
    seen = []
    rules = [lambda one: seen.append(one.name) or []]
    monkeypatch.setattr("gpufleet_compat.judge.addons.ADDON_IMPORT_RULES", rules)
    verdicts = judge(reported(with_addons(KERNELS), gpus=[gpu(slot=n) for n in range(4)]))
    assert (len(verdicts), seen) == (4, ["kernels"])


def test_the_cache_key_covers_add_ons_and_hides_names():
    def normalised(owner, sass):
        kernels = module(sass=sass, path=f"/home/{owner}/vision/_C.so")
        installed = with_addons(addon("kernels", "1.0", kernels), owner=owner)
        return NormalisedEnvironment(installed, NormalisedHost(reported(installed)))

    assert normalised("user1", "80").key == normalised("user2", "80").key
    assert normalised("user1", "80").key != normalised("user1", "90").key
    assert "user1" not in str(normalised("user1", "80").facts)


def predicted(distributions, **edit):
    return WhatIf([Edit(**edit)]).predict(JudgedSnapshot(reported(with_addons(*distributions))))


def linked(**facts):
    compiled = module(needed=["libtorch_cpu.so"], symbols_probe=READ, **facts)
    return addon("kernels", "1.0", compiled)


@pytest.mark.parametrize("missing", [[], [{"name": "_ZN2at3newEv"}]])
def test_a_plan_does_not_vouch_for_an_add_on_that_links_what_it_replaces(missing):
    prediction = predicted([linked(doubtful_symbols=missing)], packages=["torch==2.7.1"])
    assert "kernels" in prediction.not_judged["/home/user1/vision"]
    assert all(verdict.status == "broken" for verdict in prediction.verdicts)


@pytest.mark.parametrize("was_read", [False, True])
def test_a_plan_sees_an_add_on_that_the_catalogue_knows_to_break(was_read):
    installed = reported(environment("vision", TORCH, "torchvision==0.21.0"))
    if was_read:
        links = {"needed": ["libtorch_cpu.so"], "other_needed": ["libc.so.6"]}
        compiled = module(path="/site/torchvision/_C.so", symbols_probe=READ, **links)
        installed = reported(with_addons(addon("torchvision", "0.21.0", compiled)))
    prediction = WhatIf([Edit(packages=["torch==2.7.1"])]).predict(JudgedSnapshot(installed))
    (verdict,) = prediction.verdicts
    assert (verdict.was, verdict.status, prediction.not_judged) == ("ok", "broken", {})
    assert verdict.findings[0].distribution == "torchvision"


def test_a_plan_has_no_doubt_about_an_add_on_that_it_does_not_touch():
    assert not predicted([addon()], packages=["torch==2.7.1"]).not_judged
    assert not predicted([linked()], packages=[TORCH]).not_judged


def test_a_broken_add_on_does_not_hide_from_a_plan_that_the_framework_would_break():
    (verdict,) = predicted([addon(lacks="x")], driver="470.256.02").verdicts
    assert (verdict.was, verdict.findings[0].cause) == ("broken", "driver-too-old")
    assert not predicted([addon(lacks="x")], driver="570.133.07").verdicts
