"""Scripted events in the demo lab, timed in seconds since its start."""

import math
import time

from gpufleet_cli.demo import roles
from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_proto.facts_pb2 import NextBoot, Probe, Snapshot, Transaction, XidEvent
from gpufleet_proto.fleet_pb2 import Edit

_OLDER_CUDNN = Edit(packages=["nvidia-cudnn-cu12==9.1.0.70"], environments=["vision"])
_TORCH_ALONE = Edit(packages=["torch==2.7.1"], environments=["detection"])
# By host: start, end and edit.
_UPGRADES = {
    roles.OLD_CARD: (15, math.inf, Edit(driver="590.48.01")),
    roles.HARMLESS_UPGRADE: (25, math.inf, Edit(driver="570.133.07")),
    roles.OLDER_CUDNN: (35, 180, _OLDER_CUDNN),
    roles.STALE_ADDON: (-math.inf, math.inf, _TORCH_ALONE),
}
_NEW_KERNEL, _NEW_KERNEL_SECONDS = "6.8.0-52-generic", 150
_MEMORY_FAULT_SECONDS = 120
# By host: time and Xid. A program causes the first three; the last is a hardware fault.
_XIDS = {
    roles.BUGGY_JOB: [(0, 13), (20, 31), (50, 31)],
    roles.FAILING_MEMORY: [(_MEMORY_FAULT_SECONDS, 94)],
}
_APT_COMMANDS = {
    roles.OLD_CARD: "apt install nvidia-driver-590",
    roles.HARMLESS_UPGRADE: "apt install nvidia-driver-570",
    roles.NEW_KERNEL: "unattended-upgrade",
}


def upgraded(snapshot: Snapshot, number: int, seconds: float) -> Snapshot:
    """Return the host as it is `seconds` after the lab's start."""
    if number in _UPGRADES:
        start, end, edit = _UPGRADES[number]
        if start < seconds < end:
            return WhatIf([edit]).applied_to(snapshot)
    if number == roles.NEW_KERNEL:
        changed = Snapshot()
        changed.CopyFrom(snapshot)
        boot = NextBoot(probe=READ, kernel=snapshot.host.kernel, module_probe=READ)
        boot.module_version = snapshot.driver.library_version
        if seconds > _NEW_KERNEL_SECONDS:
            boot = NextBoot(probe=READ, kernel=_NEW_KERNEL, module_probe=Probe(state=Probe.ABSENT))
        changed.next_boot.CopyFrom(boot)
        return changed
    return snapshot


def transactions(number: int) -> list[Transaction]:
    """Return apt's log entries for the host's upgrade, dated now."""
    if number not in _APT_COMMANDS:
        return []
    user = None if number == roles.NEW_KERNEL else "user01"
    return [
        Transaction(tool="apt", time=int(time.time()), command=_APT_COMMANDS[number], user=user)
    ]


def xid_events(snapshot: Snapshot, number: int, seconds: float) -> list[XidEvent]:
    """Return the Xid events so far, oldest first. All are on the host's first GPU."""
    return [
        XidEvent(record=1000 + when, xid=xid, pci_address=snapshot.gpus[0].pci_address[:-2])
        for when, xid in _XIDS.get(number, ())
        if when <= seconds
    ]


def has_lost_memory(number: int, seconds: float) -> bool:
    return number == roles.FAILING_MEMORY and seconds >= _MEMORY_FAULT_SECONDS
