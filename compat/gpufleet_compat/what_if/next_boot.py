"""What works now and will not after a restart."""

from collections.abc import Iterator

from gpufleet_compat.host_gpu import host_gpus
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.status import Cause
from gpufleet_compat.model.versions import prefix_matches
from gpufleet_compat.rules.driver import driver_runs_gpu
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Driver, NextBoot, Probe, Snapshot
from gpufleet_proto.fleet_pb2 import Edit
from gpufleet_proto.verdicts_pb2 import Finding


def next_boot_risks(snapshot: Snapshot) -> list[Finding]:
    works_now = snapshot.driver.nvml == Driver.ANSWERED and any(
        g.listed_by_nvml for g in snapshot.gpus
    )
    if not works_now or snapshot.next_boot.probe.state != Probe.READ:
        return []
    return [*_dropped_gpus(snapshot)] or [
        *_module_will_not_load(snapshot.next_boot, snapshot.driver)
    ]


def _risk(boot: NextBoot, cause: Cause, summary: str, evidence: str, fix: Fix) -> Finding:
    which = f"The newest installed kernel, {boot.kernel}, is taken to be the one that boots."
    if boot.chosen_by:
        which = f"The boot loader starts kernel {boot.kernel}, as {boot.chosen_by} says."
    return finding(
        "broken",
        cause,
        f"After the next restart {summary}",
        evidence=[evidence, which],
        symptom="nvidia-smi fails after the restart, and jobs run on the CPU",
        fix=fix,
    )


def _module_will_not_load(boot: NextBoot, driver: Driver) -> Iterator[Finding]:
    if boot.module_probe.state == Probe.ABSENT:
        build = Fix(
            "Before restarting, install that kernel's headers and build the module, "
            "or install its prebuilt package.",
            ("sudo dkms status",),
        )
        yield _risk(
            boot,
            "driver-missing",
            f"there is no driver: kernel {boot.kernel} has no NVIDIA module.",
            "Its modules.dep lists none.",
            build,
        )
        return
    unsigned = boot.HasField("module_is_signed") and not boot.module_is_signed
    untrusted = boot.HasField("module_key_is_trusted") and not boot.module_key_is_trusted
    if boot.signatures_are_enforced and (unsigned or untrusted):
        why = (
            "The module is not signed."
            if unsigned
            else "The key that signed the module is not enrolled."
        )
        sign = Fix("Sign the module, and enrol its key with mokutil --import, before restarting.")
        yield _risk(boot, "driver-missing", "Secure Boot will refuse the NVIDIA module.", why, sign)
    if boot.module_version and not prefix_matches(boot.module_version, driver.library_version):
        versions = (
            f"The module on disk is {boot.module_version}, "
            f"and the libraries are {driver.library_version}."
        )
        same = Fix(
            "Finish or undo the driver's upgrade, so that module and libraries are one release."
        )
        yield _risk(
            boot,
            "driver-mismatch",
            "the driver's module and libraries will differ.",
            versions,
            same,
        )


def _dropped_gpus(snapshot: Snapshot) -> Iterator[Finding]:
    boot = snapshot.next_boot
    try:
        rebooted = WhatIf([Edit(driver=boot.module_version)]).applied_to(snapshot)
    except InputError:
        return
    working = {gpu.pci_address for gpu in snapshot.gpus if gpu.listed_by_nvml}
    if boot.HasField("module_is_open"):
        rebooted.driver.module_is_open = boot.module_is_open
    for gpu in rebooted.gpus:
        gpu.listed_by_nvml = False
    for machine in host_gpus(rebooted):
        if not (machine.gpu and machine.gpu.pci_address in working):
            continue
        for found in driver_runs_gpu(machine):
            if found.cause == "driver-drops-gpu":
                summary = f"the driver on disk will drop {machine.gpu_name}."
                yield _risk(boot, "driver-drops-gpu", summary, found.summary, Fix(found.fix))
