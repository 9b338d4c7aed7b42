"""The verdict on one stack, launched one way, on one GPU."""

import logging

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.host_gpu import HostGpu, id_of
from gpufleet_compat.judge.supported_versions import what_would_work
from gpufleet_compat.model.findings import Fix, unknown
from gpufleet_compat.model.status import rank
from gpufleet_compat.rules import GPU_RULES, HOST_RULES, IMPORT_RULES
from gpufleet_compat.rules.libraries import unreadable_libraries
from gpufleet_compat.rules.packages import files_are_missing
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

MAKE_READABLE = Fix("Let its owner read it, or mount it. Its owner can run gpufleet check on it.")
RULES_FAILED = "gpufleet's own rules failed on it."

log = logging.getLogger(__name__)


def judge_stack(stack: Stack, machine: HostGpu) -> Verdict:
    """A fault in a rule costs this one verdict, and not every host's metrics."""
    try:
        verdict = verdict_from(machine, _stack_findings(stack, machine))
        if stack.build.uses_cuda and stack.build.probe.state == Probe.READ:
            _add_what_it_loads(verdict, stack, machine)
    except Exception as error:
        log.exception("The rules failed on %r", stack.environment.path)
        report = Fix("Please report this, with the output of gpufleet check --json.")
        verdict = verdict_from(machine, [unknown(RULES_FAILED, type(error).__name__, fix=report)])
    verdict.framework, verdict.version = stack.build.framework, stack.build.version
    return verdict


def _add_what_it_loads(verdict: Verdict, stack: Stack, machine: HostGpu) -> None:
    load = stack.load
    if load.cuda_version:
        verdict.cuda_version = load.cuda_version
    if load.cudnn_version:
        verdict.cudnn_version = load.cudnn_version
    if stack.is_described:
        verdict.would_work.update(what_would_work(stack, machine))
        return
    for name, loaded in load.process.loaded.items():
        if nvidia.is_nvidia_library(name) and name not in load.process.missing:
            verdict.libraries[name] = loaded.library.real_path or loaded.library.path


def _stack_findings(stack: Stack, machine: HostGpu) -> list[Finding]:
    build = stack.build
    if build.probe.state == Probe.ABSENT:
        return [files_are_missing(stack)]
    if build.probe.state != Probe.READ:
        mend = (
            Fix("Run gpufleet check where it is installed.")
            if stack.is_described
            else MAKE_READABLE
        )
        return [unknown(f"{stack.title} could not be read.", f"{build.probe.detail}.", fix=mend)]
    # Its own libraries say where CUDA is looked for, so no search can be replayed without them.
    if build.uses_cuda and (unread := list(unreadable_libraries(stack, own=True))):
        return unread[:1]
    findings = [found for rule in IMPORT_RULES for found in rule(stack, machine)]
    if build.uses_cuda or machine.has_no_gpu:
        findings = host_findings(machine) + findings
    # With no card known and a silent driver, what is missing may not matter.
    if build.uses_cuda and machine.gpu:
        findings += [found for rule in GPU_RULES for found in rule(stack, machine)]
    # A slow start is no news beside a GPU that the build cannot use at all.
    is_too_new = any((found.status, found.cause) == ("broken", "gpu-too-new") for found in findings)
    return [found for found in findings if not (is_too_new and found.cause == "ptx-jit")]


def host_findings(machine: HostGpu) -> list[Finding]:
    return [found for rule in HOST_RULES for found in rule(machine)]


def verdict_from(machine: HostGpu, findings: list[Finding]) -> Verdict:
    findings = sorted(findings, key=lambda found: rank(found.status))
    gpu = machine.gpu
    is_named = gpu and gpu.probe.state != Probe.ASSUMED
    return Verdict(
        host=machine.snapshot.host.name,
        status=findings[0].status if findings else "ok",
        findings=findings,
        gpu=machine.gpu_name if is_named else None,
        gpu_id=(id_of(gpu) or None) if gpu else None,
        compute_capability=machine.capability,
        driver_version=machine.driver_version,
        assumed=machine.snapshot.assumed,
    )
