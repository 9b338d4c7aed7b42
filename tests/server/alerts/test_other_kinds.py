import pytest

from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_proto.facts_pb2 import GpuReading, NextBoot, Probe, XidEvent
from gpufleet_proto.fleet_pb2 import AcceptAlertRequest, Selection
from tests.support.lab import Lab
from tests.support.services import wait_until
from tests.support.snapshots import READ, environment, gpu, snapshot

FIRST, SECOND = gpu(slot=1), gpu(slot=2)


def with_gpus(*gpus):
    return snapshot(environment(), gpus=list(gpus))


def test_a_gpu_that_vanishes_is_one_alert_until_it_is_back(lab):
    host = lab.host(with_gpus(FIRST, SECOND), with_gpus(FIRST))
    assert lab.states() == [("gpu-missing", "firing")]
    assert "0000:02:00.0" in lab.alerts()[0].summary
    host.report(with_gpus(FIRST, SECOND))
    assert lab.states() == [("gpu-missing", "mended")]


def test_the_only_gpu_vanishing_or_falling_off_the_bus_is_not_also_an_upgrade(lab):
    lab.host(with_gpus(FIRST), with_gpus())
    lab.host(with_gpus(FIRST), with_gpus(gpu(lost=True, listed_by_nvml=False)))
    assert lab.states() == [("gpu-missing", "firing")] * 2


def test_a_gpu_that_moves_or_is_replaced_raises_nothing(lab):
    lab.host(
        with_gpus(FIRST),
        with_gpus(gpu(slot=3, uuid=FIRST.uuid)),
        with_gpus(gpu("RTX 4090", "8.9", 4)),
    )
    assert lab.states() == []


def test_a_hardware_xid_alerts_once_for_each_gpu_until_the_restart(lab):
    host = lab.host(with_gpus(FIRST, SECOND))
    host.beat(xid_events=[XidEvent(xid=xid, pci_address="0000:01:00") for xid in (13, 31, 43)])
    assert lab.states() == []
    for xid in (79, 48):
        host.beat(xid_events=[XidEvent(xid=xid, pci_address="0000:01:00")])
    assert lab.states() == [("gpu-fault", "firing")]
    assert "RTX 3060 (0000:01:00.0) reports a hardware fault. XID 79" in lab.alerts()[0].summary
    host.boot("second")
    host.beat()
    assert lab.states() == [("gpu-fault", "mended")]


def test_uncorrected_ecc_errors_alert_when_their_count_grows(lab):
    def count(errors):
        host.beat(readings=[GpuReading(uuid=FIRST.uuid, uncorrected_ecc_errors=errors)])

    host = lab.host(with_gpus(FIRST))
    count(0)
    assert lab.states() == []
    count(2)
    lab.ask("AcceptAlert", AcceptAlertRequest(id=lab.alerts()[0].id))
    count(2)
    assert lab.states() == [("gpu-fault", "accepted")]
    count(3)
    assert lab.states() == [("gpu-fault", "accepted"), ("gpu-fault", "firing")]


def test_only_an_agent_that_stops_without_a_goodbye_is_silent(new_lab, database_url, sweep):
    lab = new_lab(database=database_url, silent_after=0.4)
    for reason in ("shutdown", "sleep"):
        lab.host(snapshot(name=reason)).reporter.goodbye(reason)
    crashed = lab.host(snapshot(name="crashed"))
    (alert,) = wait_until(lambda: sweep() or lab.alerts())
    assert (alert.kind, alert.host) == ("agent-silent", "crashed")
    presences = {host.name: host.presence for host in lab.ask("ListHosts", Selection())}
    assert presences == {"crashed": "silent", "shutdown": "off", "sleep": "off"}
    crashed.beat(interval_seconds=600)
    sweep()
    assert lab.states() == [("agent-silent", "mended")]


@pytest.mark.parametrize("sequence", [1, 2], ids=["again", "new"])
def test_a_report_alone_ends_a_silence(new_lab, sweep, sequence):
    lab = new_lab(silent_after=0.4)
    host = lab.host(snapshot())
    wait_until(lambda: sweep() or lab.alerts())
    origin, facts = host.reporter._origin, snapshot(driver="570.86.15")
    host.reporter._call("Report", ReportRequest(origin=origin, sequence=sequence, snapshot=facts))
    assert lab.states() == [("agent-silent", "mended")]


def test_only_a_simulated_hosts_silence_is_marked_as_simulated(new_lab):
    lab = new_lab(silent_after=1)
    for name in ("demo-01", "ws-01"):
        facts = snapshot(name=name)
        facts.host.simulated = name == "demo-01"
        lab.host(facts)
    wait_until(lambda: len({alert.host for alert in lab.alerts()}) == 2)
    assert {a.host: a.simulated for a in lab.alerts()} == {"demo-01": True, "ws-01": False}


def test_an_accepted_silence_is_not_raised_again(new_lab, sweep):
    lab = new_lab(silent_after=0.4)
    lab.host(snapshot(name="retired"))
    (alert,) = wait_until(lambda: sweep() or lab.alerts())
    lab.ask("AcceptAlert", AcceptAlertRequest(id=alert.id))
    lab.host(snapshot(name="later"))
    wait_until(lambda: sweep() or ("agent-silent", "firing") in lab.states())
    assert sorted(alert.host for alert in lab.alerts()) == ["later", "retired"]


def test_a_kernel_without_the_module_warns_before_the_restart(lab):
    def with_kernel(name, module):
        return snapshot(
            environment(),
            next_boot=NextBoot(probe=READ, kernel=name, module_probe=Probe(state=module)),
        )

    host = lab.host(with_kernel("6.8.0-9", Probe.READ), with_kernel("6.8.0-10", Probe.ABSENT))
    assert lab.states() == [("next-boot-risk", "firing")]
    assert lab.series("gpufleet_environment_status")[0]["status"] == "ok"
    host.report(with_kernel("6.8.0-10", Probe.READ))
    assert lab.states() == [("next-boot-risk", "mended")]


def test_agents_that_are_still_backing_off_after_a_restart_are_not_silent(new_lab, started, sweep):
    earlier = new_lab()
    earlier.host(snapshot(name="backing-off"))
    earlier.close()
    lab = Lab(earlier.folder / "later", data_dir=earlier.server.data_dir.path, silent_after=0.4)
    started(lab).host(snapshot(name="heard-and-lost"))
    (alert,) = wait_until(lambda: sweep() or lab.alerts())
    assert alert.host == "heard-and-lost"
