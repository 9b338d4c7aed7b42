import random

import pytest

from gpufleet_compat.judge import stack
from gpufleet_compat.rules import GPU_RULES, cudnn
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Driver, Transaction
from gpufleet_proto.fleet_pb2 import AcceptAlertRequest, Selection
from gpufleet_server.fleet import loading
from gpufleet_server.verdict_cache import cache, rules_version
from tests.support.lab import without_workers
from tests.support.snapshots import (
    OLD_CUDNN,
    TF,
    UNREADABLE,
    environment,
    gpu,
    snapshot,
    unreadable,
)

FIRING, FIXED, ACCEPTED = (
    ("incompatible-upgrade", state) for state in ("firing", "mended", "accepted")
)


def good(name="vision", owner="user1"):
    return environment(name, owner=owner)


def bad(name="vision", owner="user1"):
    return environment(name, TF, OLD_CUDNN, owner=owner)


def changes_of(alert):
    return [(change.what, change.before, change.after) for change in alert.changes]


def without_the_cudnn_rule(monkeypatch):
    for module in (cache, loading, rules_version):
        monkeypatch.setattr(module, "rules_version", lambda: "without cuDNN's")
    without_workers(monkeypatch)
    monkeypatch.setattr(
        stack, "GPU_RULES", [rule for rule in GPU_RULES if rule is not cudnn.cudnn_fits]
    )


def test_one_change_is_one_alert_with_everything_that_it_broke(lab):
    installed = (
        good("vision", "user1"),
        good("speech", "user2"),
        environment("cpu", "tensorflow-cpu==2.18.1"),
    )
    by_apt = Transaction(tool="apt", command="apt upgrade")
    elsewhere = Transaction(tool="conda", command="conda install x", environment="/other")
    host = lab.host(snapshot(*installed, driver="535.183.01"))
    host.report(snapshot(*installed, driver="470.256.02"), transactions=[by_apt, elsewhere])
    (alert,) = lab.alerts()
    assert (alert.host, changes_of(alert)) == ("ws-07", [("driver", "535.183.01", "470.256.02")])
    broken = sorted((v.owner, v.environment_name, v.was, v.status) for v in alert.verdicts)
    assert broken == [("user1", "vision", "ok", "broken"), ("user2", "speech", "ok", "broken")]
    assert list(alert.transactions) == [by_apt]
    assert lab.series("gpufleet_alert_active") == [
        {"hostname": "ws-07", "kind": "incompatible-upgrade"}
    ]
    host.report(snapshot(*installed, driver="535.183.01"))
    assert (lab.states(), lab.series("gpufleet_alert_active")) == ([FIXED], [])


def test_it_names_the_package_and_how_to_undo_it(lab):
    lab.host(snapshot(good()), snapshot(bad()))
    (alert,) = lab.alerts()
    assert changes_of(alert) == [
        ("nvidia-cudnn-cu12", "9.3.0.75", "9.1.0.70"),
        ("cudnn", "9.3.0", "9.1.0"),
    ]
    assert alert.rollback == [
        "/home/user1/vision/bin/python -m pip install --force-reinstall "
        "--no-deps nvidia-cudnn-cu12==9.3.0.75"
    ]


def test_what_is_broken_when_first_seen_is_flagged_but_raises_no_alert(lab):
    lab.host(snapshot(bad()), snapshot(bad(), bad("new"), driver="570.133.07"))
    assert lab.states() == []
    assert [verdict.status for verdict in lab.ask("ListVerdicts", Selection())] == [
        "broken",
        "broken",
    ]


def test_a_silent_fall_back_to_a_cpu_build_counts(lab):
    lab.host(snapshot(good()), snapshot(environment("vision", "tensorflow-cpu==2.18.1")))
    assert [verdict.status for verdict in lab.alerts()[0].verdicts] == ["cpu-only"]


def test_uninstalling_and_then_installing_a_cpu_build_is_one_upgrade(lab):
    lab.host(
        snapshot(good()), snapshot(), snapshot(environment("vision", "tensorflow-cpu==2.18.1"))
    )
    assert lab.states() == [FIRING]


def test_working_then_unknown_then_broken_is_compared_with_what_last_worked(lab):
    denied = snapshot(good())
    denied.driver.CopyFrom(Driver(nvml=Driver.NO_PERMISSION, probe=UNREADABLE))
    host = lab.host(snapshot(good()), denied, snapshot(unreadable()))
    assert lab.states() == []
    host.report(snapshot(good(), driver="470.256.02"))
    assert changes_of(lab.alerts()[0]) == [("driver", "550.120", "470.256.02")]


def test_it_stays_open_until_all_that_it_broke_is_fixed_or_deleted(lab):
    host = lab.host(snapshot(good("a"), good("b")), snapshot(bad("a"), bad("b")))
    host.report(snapshot(good("a"), bad("b")), snapshot(good("a"), unreadable("b")))
    assert lab.states() == [FIRING]
    host.report(snapshot(good("a")))
    assert lab.states() == [FIXED]


def test_a_later_change_that_breaks_something_else_is_a_new_alert(lab):
    host = lab.host(snapshot(good("a"), good("b")), snapshot(bad("a"), good("b")))
    host.report(snapshot(bad("a"), good("b"), driver="470.256.02"))
    broken = sorted([v.environment_name for v in alert.verdicts] for alert in lab.alerts())
    assert broken == [["a"], ["b"]]


def test_a_mismatch_that_becomes_a_dropped_gpu_after_the_restart_stays_one_alert(lab):
    pascal = [gpu("GTX 1080 Ti", "6.1")]
    drivers = [("580.95.05", None), ("590.48.01", "580.95.05"), ("590.48.01", "none")]
    lab.host(
        *(snapshot(good(), driver=driver, module=module, gpus=pascal) for driver, module in drivers)
    )
    assert lab.states() == [FIRING]


def test_a_host_with_no_framework_still_alerts_on_its_driver(lab):
    lab.host(snapshot(), snapshot(driver="570.133.07", module="550.120"))
    (verdict,) = lab.alerts()[0].verdicts
    assert (verdict.HasField("environment"), verdict.findings[0].cause) == (
        False,
        "driver-mismatch",
    )


def test_a_new_card_that_the_builds_cannot_use_is_an_upgrade_and_not_a_missing_gpu(lab):
    installed = environment("vision", "torch==2.5.1")
    before, after = ([card] for card in (gpu(), gpu("RTX 5090", "12.0", slot=2)))
    lab.host(
        snapshot(installed, driver="580.95.05", gpus=before),
        snapshot(installed, driver="580.95.05", gpus=after),
    )
    assert lab.states() == [FIRING]


def test_an_accepted_alert_is_not_raised_again_until_it_has_worked_again(lab):
    host = lab.host(snapshot(good("a"), good("b")), snapshot(bad("a"), bad("b")))
    short_id = lab.alerts()[0].id[:8]
    lab.ask("AcceptAlert", AcceptAlertRequest(id=short_id, environments=["a"]))
    assert lab.states() == [FIRING]
    lab.ask("AcceptAlert", AcceptAlertRequest(id=short_id))
    host.report(snapshot(bad("a"), bad("b"), driver="570.133.07"))
    assert lab.states() == [ACCEPTED]
    with pytest.raises(InputError, match="No open alert"):
        lab.ask("AcceptAlert", AcceptAlertRequest(id=short_id))
    host.report(snapshot(good("a"), bad("b")), snapshot(bad("a"), bad("b")))
    assert lab.states() == [ACCEPTED, FIRING]


def test_a_verdict_that_changes_only_because_the_rules_did_raises_no_alert(lab, monkeypatch):
    without_the_cudnn_rule(monkeypatch)
    host = lab.host(snapshot(bad()))
    assert lab.series("gpufleet_environment_status")[0]["status"] == "ok"
    monkeypatch.undo()
    lab.restart()
    assert lab.series("gpufleet_environment_status")[0]["status"] == "broken"
    host.report(snapshot(bad(), driver="570.133.07"))
    assert lab.states() == []


def test_newer_rules_that_find_nothing_wrong_end_the_alert(lab, monkeypatch):
    lab.host(snapshot(good()), snapshot(bad()))
    without_the_cudnn_rule(monkeypatch)
    lab.restart()
    assert lab.states() == [FIXED]


@pytest.mark.parametrize("seed", range(3))
def test_over_any_history_an_alert_is_open_exactly_while_something_that_worked_does_not(
    new_lab, seed
):
    rng, lab = random.Random(seed), new_lab()
    host, has_worked, alerting, raised = lab.host(), set(), set(), 0
    for _ in range(25):
        states = {name: rng.choice([good, good, bad, unreadable]) for name in "abc"}
        host.report(snapshot(*(state(name) for name, state in states.items())))
        working = {name for name, state in states.items() if state is good}
        newly = {
            name for name, state in states.items() if state is bad and name in has_worked - alerting
        }
        has_worked, alerting, raised = (
            has_worked | working,
            (alerting | newly) - working,
            raised + bool(newly),
        )
        assert (len(lab.alerts()), FIRING in lab.states()) == (raised, bool(alerting))
