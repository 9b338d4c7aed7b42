"""A GPU that was there and has gone, with no other in its place."""

from gpufleet_compat.changes import host_changes
from gpufleet_compat.findings import Fix, finding
from gpufleet_compat.machine import id_of, name_of, present_gpus
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.alerts import queries
from gpufleet_server.alerts.kinds import GPU_MISSING
from gpufleet_server.alerts.ledger import Ledger, Ledgers
from gpufleet_server.alerts.transition import Transition
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import labelled
from gpufleet_server.store import hosts


def review(ledger: Ledger, step: Transition) -> None:
    present = present_gpus(step.after.snapshot)
    for alert in ledger.open_alerts(GPU_MISSING):
        # The key holds how many there were, so that a replacement mends it too.
        ledger.leave_pending(alert, [key for key in alert.pending if len(present) < int(key[1])])
    if not step.before:
        return
    earlier = present_gpus(step.before.snapshot)
    gone = [gpu for gpu in earlier if step.after.lacks_gpu(step.before, id_of(gpu))]
    if not gone:
        return
    names = ", ".join(f"{name_of(gpu)} ({id_of(gpu)})" for gpu in gone)
    vanished = finding(
        "broken",
        "no-gpu",
        f"{names} is gone." if len(gone) == 1 else f"{names} are gone.",
        evidence=[f"The host had {len(earlier)} and now has {len(present)}."],
        symptom="nvidia-smi lists fewer GPUs, and jobs fail or run on the CPU",
        fix=Fix(
            "Switch the machine off and on, and check the card's power and seating. "
            "If it was taken out on purpose, accept this alert."
        ),
    )
    failing = [
        one for one in step.after.verdicts if one.findings and one.findings[0].cause == "no-gpu"
    ]
    alert_body = Alert(
        kind=GPU_MISSING,
        summary=vanished.summary,
        findings=[vanished],
        changes=host_changes(step.before.snapshot, step.after.snapshot),
        verdicts=labelled(ledger.host, failing),
        started=int(step.time),
        simulated=step.after.snapshot.host.simulated,
    )
    ledger.raise_alert(alert_body, [(id_of(gpu), str(len(earlier)), gpu.uuid) for gpu in gone])


def sweep(fleet: Fleet, ledgers: Ledgers) -> None:
    """A card that another host has reported since was moved, and is not missing."""
    with fleet.database.reading() as connection:
        missing = queries.pending_by_host(connection, GPU_MISSING)
    members = fleet.members() if missing else []
    holders = [(card.uuid, member.row) for member in members for card in member.cards]
    for host_id, keys in missing.items():
        uuids = {uuid for key in keys for uuid in key[2:] if uuid}
        others = [(uuid, row) for uuid, row in holders if uuid in uuids and row.id != host_id]
        if not others:
            continue
        with fleet.database.writing() as connection:
            ledger = ledgers.of(connection, hosts.locked(connection, host_id))
            for alert in ledger.open_alerts(GPU_MISSING):
                # Not a host that had it long ago, or this machine's other system.
                moved = {
                    uuid
                    for uuid, row in others
                    if row.last_seen > alert.body.started
                    if not row.hardware_id or row.hardware_id != ledger.host.hardware_id
                }
                left = [key for key in alert.pending if moved.isdisjoint(key[2:])]
                ledger.leave_pending(alert, left, "moved")
