"""What one reading counts as."""

import pytest

from gpufleet_common.usage_meter import DAY, Meter, is_valid
from gpufleet_proto.facts_pb2 import GpuReading

GIB = 1 << 30


def counted(load=None, processes=None, users=None, **more):
    meter = Meter()
    reading = GpuReading(
        utilisation_ratio=load, compute_processes=processes, memory_bytes_by_user=users, **more
    )
    meter.add([reading, reading], 9.5 * DAY, 100)
    return {
        (sums.user, field.name.removesuffix("_seconds")): value
        for record in meter.changed_records()
        for sums in record.sums
        for field, value in sums.ListFields()
        if field.name not in ("user", "unmetered_seconds")
    }


def test_states():
    assert counted(0.9, 1, {"user1": GIB}) == {("user1", "busy"): 100}
    assert counted(0.05, 1, {"user1": GIB}) == {("user1", "held"): 100}
    assert counted(0.05, 0, {"user1": 2 * GIB}) == counted(asleep=True) == {("", "free"): 100}
    assert counted(temperature_celsius=40) == {}


def test_a_job_whose_load_cannot_be_read_is_not_idle():
    assert counted(None, 1, {"user1": GIB}) == {("user1", "busy"): 100}


def test_a_shared_gpu_counts_once_and_a_desktop_has_no_share():
    users = {"user1": 3 * GIB, "user2": GIB, "root": 4 << 20}
    assert counted(1, 5, users) == {("user1", "busy"): 75, ("user2", "busy"): 25}
    assert counted(1, 1, users) == {("user1", "busy"): 100}


@pytest.mark.parametrize("users", [{}, {"(others)": GIB}, {"user1": 0}])
def test_use_with_no_memory_by_user_is_nobodys(users):
    assert counted(1, 1, users) == {("(unknown)", "busy"): 100}


@pytest.mark.parametrize("watts", [None, float("nan"), -1, 1e300])
def test_midnight_splits_a_reading_and_missing_power_is_noted(watts):
    meter = Meter()
    meter.add([GpuReading(utilisation_ratio=1, power_watts=watts)], 9 * DAY + 10, 30)
    records = meter.changed_records()
    assert all(map(is_valid, records))
    sums = [(r.day, s.busy_seconds, s.unmetered_seconds, s.joules) for r in records for s in r.sums]
    assert sums == [(8, 20, 20, 0), (9, 10, 10, 0)]
