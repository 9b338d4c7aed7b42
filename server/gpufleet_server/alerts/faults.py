"""Hardware XIDs and uncorrected memory errors. A program's own XIDs raise nothing."""

from gpufleet_compat import nvidia
from gpufleet_compat.findings import Fix, finding
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts.kinds import GPU_FAULT
from gpufleet_server.alerts.ledger import Ledger
from gpufleet_server.store import snapshots
from gpufleet_server.store.hosts import HostRow


def new_faults(host: HostRow, beat: HeartbeatRequest) -> list[tuple[str, str]]:
    """(a GPU's PCI address or UUID, what happened to it)."""
    faults = []
    for event in beat.xid_events:
        likely, meaning = nvidia.xid_meaning(event.xid) or ("", "")
        if likely == "hardware":
            faults.append((event.pci_address, f"XID {event.xid}: {meaning}."))
    # The driver's count starts again at each boot.
    earlier = HeartbeatRequest.FromString(host.readings or b"").readings
    counts = {
        one.uuid: one.uncorrected_ecc_errors
        for one in earlier
        if host.boot_id == beat.origin.boot_id
    }
    for reading in beat.readings:
        if reading.uncorrected_ecc_errors > counts.get(reading.uuid, 0):
            faults.append(
                (reading.uuid, f"Uncorrected ECC errors: {reading.uncorrected_ecc_errors}.")
            )
    return faults


def review(ledger: Ledger, beat: HeartbeatRequest) -> None:
    """One alert for each GPU and boot. A restart resets the GPU, and so ends it."""
    host = ledger.host
    if host.boot_id != beat.origin.boot_id:
        ledger.end_all(GPU_FAULT)
    faults = new_faults(host, beat)
    if not faults or not host.snapshot_id:
        return
    snapshot = snapshots.load_without_environments(ledger.connection, host.snapshot_id).snapshot
    by_gpu: dict[str, list[str]] = {}
    for where, what in faults:
        cards = [
            gpu for gpu in snapshot.gpus if gpu.uuid == where or gpu.pci_address.startswith(where)
        ]
        name = (
            f"{cards[0].name or 'A GPU'} ({cards[0].pci_address or where})"
            if cards
            else f"The GPU at {where}"
        )
        by_gpu.setdefault(name, []).append(what)
    already = {key[0] for alert in ledger.open_alerts(GPU_FAULT) for key in alert.pending}
    for name in sorted(by_gpu.keys() - already):
        fault = finding(
            "broken",
            "hardware-fault",
            f"{name} reports a hardware fault. {by_gpu[name][0]}",
            evidence=by_gpu[name],
            symptom="Jobs on it die with CUDA errors, or give wrong results",
            fix=Fix(
                "Restart the machine. If it recurs, check the card's power, cooling and seating, "
                "or replace it."
            ),
        )
        alert = Alert(
            kind=GPU_FAULT,
            summary=fault.summary,
            findings=[fault],
            simulated=snapshot.host.simulated,
        )
        ledger.raise_alert(alert, [(name,)])
