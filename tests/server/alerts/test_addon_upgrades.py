import pytest

from gpufleet_proto.fleet_pb2 import HistoryRequest
from gpufleet_proto.verdicts_pb2 import Change, Finding, Verdict
from gpufleet_server.security.pseudonyms import Privacy
from tests.support.addon_facts import TORCH, addon, module, reported, with_addons
from tests.support.snapshots import environment, snapshot

FIRING, FIXED = ("incompatible-upgrade", "firing"), ("incompatible-upgrade", "mended")
GOOD = addon("kernels", "1.0", module(sass="80"))
BAD = addon("kernels", "2.0", module(sass="90"))
LONG_BROKEN = addon("unused", lacks="x")
OLD_DRIVER = "470.256.02"


def host_with(*distributions, packages=(TORCH,), **facts):
    return reported(with_addons(*distributions, packages=packages), **facts)


def by_older_agent(**facts):
    installed = environment("vision", TORCH)
    installed.sites[0].ClearField("distributions_probe")
    return snapshot(installed, **facts)


def changes_of(entry):
    return [(change.what, change.before, change.after) for change in entry.changes]


def history(lab):
    return [entry for entry in lab.ask("History", HistoryRequest()) if not entry.is_first_report]


def test_an_add_on_s_upgrade_raises_the_alert_until_it_is_undone(lab):
    host = lab.host(host_with(GOOD), host_with(BAD))
    (alert,) = lab.alerts()
    assert changes_of(alert) == [("kernels", "1.0", "2.0")]
    assert "kernels==1.0" in str(alert)
    (fault,) = lab.series("gpufleet_addon_fault")
    assert (fault["distribution"], fault["cause"]) == ("kernels", "gpu-too-old")
    host.report(host_with(GOOD))
    assert (lab.states(), lab.series("gpufleet_addon_fault")) == ([FIXED], [])


def test_a_framework_s_upgrade_that_breaks_an_add_on_is_the_reason(lab):
    lab.host(host_with(addon()), host_with(addon(lacks="torch.old"), packages=["torch==2.7.1"]))
    (alert,) = lab.alerts()
    assert ("torch", "2.6.0", "2.7.1") in changes_of(alert)
    assert alert.verdicts[0].findings[0].distribution == "kernels"


@pytest.mark.parametrize("packages", [(TORCH,), ()])
def test_a_distribution_with_no_gpu_use_raises_it_when_it_breaks(lab, packages):
    sound = host_with(packages=packages)
    host = lab.host(sound, host_with(addon("images", on=None, lacks="PIL"), packages=packages))
    (alert,) = lab.alerts()
    assert changes_of(alert) == [("module PIL", "installed", "")]
    assert [verdict.framework for verdict in alert.verdicts] == ["images"]
    host.report(sound)
    assert lab.states() == [FIXED]


@pytest.mark.parametrize(
    "worse", [host_with(LONG_BROKEN, BAD), host_with(LONG_BROKEN, GOOD, driver=OLD_DRIVER)]
)
def test_an_add_on_that_was_always_broken_hides_nothing(lab, worse):
    host = lab.host(host_with(LONG_BROKEN, GOOD), worse)
    assert lab.states() == [FIRING]
    host.report(host_with(LONG_BROKEN, GOOD))
    assert lab.states() == [FIXED]


def by_newer_agent(**facts):
    vision = with_addons(BAD, addon("images", on=None, lacks="PIL"))
    vision.sites[0].packages.add(name="triton", version="3.2.0")
    alone = with_addons(addon("sim", "1.0", module(sass="90"), on=None), packages=(), name="sim")
    return reported(vision, alone, **facts)


def test_a_newer_agent_s_first_report_is_no_upgrade(lab):
    host = lab.host(by_older_agent(), by_newer_agent())
    assert {s["status"] for s in lab.series("gpufleet_environment_status")} == {"broken"}
    assert (lab.alerts(), history(lab)) == ([], [])
    host.report(by_newer_agent(driver="570.133.07"))
    assert lab.alerts() == []


def test_a_change_that_comes_with_a_newer_agent_still_counts(lab):
    lab.host(by_older_agent(), by_newer_agent(driver=OLD_DRIVER))
    (alert,) = lab.alerts()
    assert changes_of(alert) == [("driver", "550.120", OLD_DRIVER)]
    assert [(v.environment_name, v.framework) for v in alert.verdicts] == [("vision", "torch")]


def test_what_a_newer_agent_reveals_keeps_no_earlier_alert_open(lab):
    host = lab.host(by_older_agent(), by_older_agent(driver=OLD_DRIVER))
    host.report(by_newer_agent(driver=OLD_DRIVER))
    assert lab.states() == [FIRING]
    host.report(by_newer_agent())
    assert lab.states() == [FIXED]


def test_a_package_that_is_named_after_its_owner_does_not_reveal_them():
    name, privacy = "user1-kernels", Privacy(b"key")
    findings = [Finding(distribution=name)]
    verdict = Verdict(owner="user1", framework=name, findings=findings, checked=[f"{name} 1.0"])
    assert "user1" not in str(privacy.hidden(verdict))
    assert "user1" not in str(privacy.hidden(Change(what=name), ["user1"]))
