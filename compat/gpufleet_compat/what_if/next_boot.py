"""Predicts what works now but will fail after a restart."""

from collections.abc import Iterator
from functools import lru_cache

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
    boot, driver = snapshot.next_boot, snapshot.driver
    works_now = driver.nvml == Driver.ANSWERED and any(gpu.listed_by_nvml for gpu in snapshot.gpus)
    if not works_now or boot.probe.state != Probe.READ:
        return []
    return list(_dropped_gpus(snapshot)) or list(_module_will_not_load(boot, driver))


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
        fix = Fix(
            "Before restarting, install that kernel's headers and build the module, "
            "or install its prebuilt package.",
            ("sudo dkms status",),
        )
        summary = f"there is no driver: kernel {boot.kernel} has no NVIDIA module."
        yield _risk(boot, "driver-missing", summary, "Its modules.dep lists none.", fix)
        return
    unsigned = boot.HasField("module_is_signed") and not boot.module_is_signed
    untrusted = boot.HasField("module_key_is_trusted") and not boot.module_key_is_trusted
    if boot.signatures_are_enforced and (unsigned or untrusted):
        why = (
            "The module is not signed."
            if unsigned
            else "The key that signed the module is not enrolled."
        )
        fix = Fix("Sign the module, and enrol its key with mokutil --import, before restarting.")
        yield _risk(boot, "driver-missing", "Secure Boot will refuse the NVIDIA module.", why, fix)
    if boot.module_version and not prefix_matches(boot.module_version, driver.library_version):
        versions = (
            f"The module on disk is {boot.module_version}, "
            f"and the libraries are {driver.library_version}."
        )
        fix = Fix(
            "Finish or undo the driver's upgrade, so that module and libraries are one release."
        )
        summary = "the driver's module and libraries will differ."
        yield _risk(boot, "driver-mismatch", summary, versions, fix)


@lru_cache(maxsize=64)
def _installing(driver: str) -> WhatIf:
    return WhatIf([Edit(driver=driver)])


def _dropped_gpus(snapshot: Snapshot) -> Iterator[Finding]:
    boot = snapshot.next_boot
    try:
        rebooted = _installing(boot.module_version).applied_to(snapshot)
    except InputError:
        return
    working = {gpu.pci_address for gpu in snapshot.gpus if gpu.listed_by_nvml}
    if boot.HasField("module_is_open"):
        rebooted.driver.module_is_open = boot.module_is_open
    for gpu in rebooted.gpus:
        gpu.listed_by_nvml = False
    for host_gpu in host_gpus(rebooted):
        if not (host_gpu.gpu and host_gpu.gpu.pci_address in working):
            continue
        for problem in driver_runs_gpu(host_gpu):
            if problem.cause == "driver-drops-gpu":
                summary = f"the driver on disk will drop {host_gpu.gpu_name}."
                yield _risk(boot, "driver-drops-gpu", summary, problem.summary, Fix(problem.fix))
