"""The simulated hosts report only what real machines could."""

import time

import pytest

from gpufleet_cli.demo import roles
from gpufleet_cli.demo.events import upgraded
from gpufleet_cli.demo.hosts import simulated_host
from gpufleet_cli.demo.load import readings
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.model.status import WORST_FIRST
from gpufleet_proto.facts_pb2 import GpuReading

LAB = {number: simulated_host(number) for number in range(1, 21)}


def statuses(snapshot):
    return {verdict.status for verdict in judge(snapshot)}


@pytest.fixture(params=range(0, 3000, 500))
def cards(request, monkeypatch):
    """Return every (host, GPU, reading), at several times of day."""
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000 + request.param)
    return [
        (host, gpu, reading)
        for host in LAB.values()
        for gpu, reading in zip(host.gpus, readings(host), strict=True)
    ]


def test_the_lab_has_every_status_and_a_number_always_gives_one_host():
    assert set().union(*map(statuses, LAB.values())) == set(WORST_FIRST)
    assert statuses(LAB[roles.WINDOWS]) == {"ok", "cpu-only"}
    assert all(simulated_host(number) == host for number, host in LAB.items())


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (roles.OLD_CARD, [{"ok"}, {"broken"}, {"broken"}]),
        (roles.OLDER_CUDNN, [{"ok"}, {"ok", "broken"}, {"ok"}]),
        (roles.HARMLESS_UPGRADE, [{"ok"}, {"ok"}, {"ok"}]),
    ],
)
def test_upgrades_break_what_they_are_meant_to(number, expected):
    snapshots = [upgraded(LAB[number], number, seconds) for seconds in (0, 60, 600)]
    assert snapshots[0] != snapshots[1]
    assert list(map(statuses, snapshots)) == expected


def test_a_card_that_its_driver_has_dropped_gives_no_readings():
    assert readings(upgraded(LAB[roles.OLD_CARD], roles.OLD_CARD, 60)) == []


def test_each_card_reports_what_its_model_can(cards):
    given = {field.name for _, _, reading in cards for field, _ in reading.ListFields()}
    assert given == set(GpuReading.DESCRIPTOR.fields_by_name)
    for host, gpu, reading in cards:
        if "Laptop" in gpu.name:
            assert reading == GpuReading(uuid=gpu.uuid, asleep=True)
            continue
        assert reading.HasField("corrected_ecc_errors") == ("GeForce" not in gpu.name)
        assert reading.HasField("fan_ratio") == ("A100" not in gpu.name)
        assert bool(reading.memory_bytes_by_user) == (
            reading.compute_processes > 0 and host.host.os == "linux"
        )


def test_readings_agree_with_each_other(cards):
    for host, gpu, reading in cards:
        by_user = reading.memory_bytes_by_user
        assert sum(by_user.values()) <= reading.memory_used_bytes <= gpu.memory_bytes
        assert set(by_user) <= {environment.owner for environment in host.environments}
        assert reading.power_watts <= reading.power_limit_watts
        assert 0 <= reading.utilisation_ratio <= 1
        assert (reading.utilisation_ratio > 0) == (reading.compute_processes > 0)
    assert {reading.compute_processes for _, _, reading in cards} == {0, 1, 2}
    hot = [host.host.name for host, _, reading in cards if reading.temperature_celsius > 83]
    throttled = [host.host.name for host, _, reading in cards if reading.throttle_reasons & 0x20]
    assert hot == throttled == [roles.name_of(roles.RUNS_HOT)]
