import subprocess
import time

from prometheus_client.parser import text_string_to_metric_families

from gpufleet_server.store import hosts
from tests.support.programs import require
from tests.support.services import wait_until
from tests.support.snapshots import environment, gpu, snapshot

CARD = gpu(memory_bytes=12 << 30)
EVERYTHING = {
    "uuid": CARD.uuid,
    "utilisation_ratio": 0.5,
    "memory_used_bytes": 3 << 30,
    "memory_bytes_by_user": {"user1": 2 << 30, 'a"\n\\研': 1 << 30},
    "temperature_celsius": 71,
    "power_watts": 150.5,
    "power_limit_watts": 170,
    "fan_ratio": 0,
    "graphics_clock_mhz": 1800,
    "memory_clock_mhz": 7000,
    "throttle_reasons": 0x4,
    "pcie_generation": 3,
    "pcie_max_generation": 4,
    "pcie_width": 8,
    "pcie_max_width": 16,
    "corrected_ecc_errors": 2,
    "uncorrected_ecc_errors": 0,
}
XID = {"record": 7, "xid": 31, "pci_address": "0000:01:00"}


def gpu_values(lab):
    """Return the GPU series' values, keyed by the name's suffix and any extra labels."""
    return {
        " ".join(
            [name[13:], *(text for key, text in labels.items() if key not in ("hostname", "uuid"))]
        ): value
        for family in text_string_to_metric_families(lab.metrics())
        for name, labels, value, *_ in family.samples
        if name.startswith("gpufleet_gpu_") and not name.endswith(("_info", "_seconds"))
    }


def test_each_reading_is_a_series_in_base_units_and_promtool_finds_no_fault(lab):
    host = lab.host(snapshot(environment(), gpus=[CARD]))
    # The second is what an agent sends when the reply to the first was lost.
    for _ in range(2):
        host.beat(readings=[EVERYTHING], xid_events=[XID])
    assert gpu_values(lab) == {
        "memory_total_bytes": 12 << 30,
        "utilisation_ratio": 0.5,
        "memory_used_bytes": 3 << 30,
        "user_memory_bytes user1": 2 << 30,
        'user_memory_bytes a"\n\\研': 1 << 30,
        "temperature_celsius": 71,
        "power_watts": 150.5,
        "power_limit_watts": 170,
        "fan_speed_ratio": 0,
        "clock_hertz graphics": 1.8e9,
        "clock_hertz memory": 7e9,
        "throttled power-cap": 1,
        "pcie_generation": 3,
        "pcie_max_generation": 4,
        "pcie_width": 8,
        "pcie_max_width": 16,
        "ecc_errors_total corrected": 2,
        "ecc_errors_total uncorrected": 0,
        "xid_events_total 31": 1,
    }
    check = [require("promtool"), "check", "metrics"]
    done = subprocess.run(check, input=lab.metrics(), capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_what_a_card_cannot_tell_is_absent_and_so_is_a_card_that_was_never_reported(new_lab):
    lab = new_lab()
    partial = {"uuid": CARD.uuid, "temperature_celsius": 40}
    lab.host(snapshot(gpus=[CARD])).beat(
        readings=[partial, partial, EVERYTHING | {"uuid": "GPU-other"}]
    )
    wait_until(lambda: "temperature_celsius" in gpu_values(lab))
    assert gpu_values(lab) == {"memory_total_bytes": 12 << 30, "temperature_celsius": 40}


def test_a_silent_host_loses_its_readings_and_keeps_its_inventory(new_lab):
    lab = new_lab()
    host = lab.host(snapshot(environment(), gpus=[CARD]))
    host.beat(readings=[EVERYTHING])
    wait_until(lambda: "power_watts" in gpu_values(lab))
    with lab.server.database.writing() as connection:
        hosts.change(connection, host.state.identity.host_id, last_seen=time.time() - 3600)
    assert gpu_values(lab) == {"memory_total_bytes": 12 << 30}
    assert lab.series("gpufleet_host_presence") == [{"hostname": "ws-07", "presence": "silent"}]
    assert len(lab.series("gpufleet_gpu_info") + lab.series("gpufleet_environment_info")) == 2


def test_one_hosts_series_are_bounded(new_lab):
    lab = new_lab()
    users = {f"user{number}": number for number in range(500)}
    events = [XID | {"record": number, "xid": 1000 + number} for number in range(1, 500)]
    reading = {"uuid": CARD.uuid, "memory_bytes_by_user": users}
    lab.host(snapshot(gpus=[CARD])).beat(readings=[reading], xid_events=events)
    kept = {labels["username"] for labels in lab.series("gpufleet_gpu_user_memory_bytes")}
    assert kept == {f"user{number}" for number in range(436, 500)}
    assert len(lab.series("gpufleet_gpu_xid_events_total")) == 64


def test_the_server_exports_its_own_health(new_lab):
    lab = new_lab()
    lab.host(snapshot())
    text = lab.metrics()
    assert "\ngpufleet_server_database_up 1.0\n" in text
    assert 'gpufleet_server_calls_total{code="OK",method="Report"} 1.0' in text
    assert "\nprocess_resident_memory_bytes " in text
