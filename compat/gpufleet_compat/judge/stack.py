"""The verdict on one stack, launched one way, on one GPU."""

import logging
from typing import NamedTuple

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.host_gpu import HostGpu, id_of
from gpufleet_compat.judge.addons import Addons, unread_sites
from gpufleet_compat.judge.supported_versions import what_would_work
from gpufleet_compat.model.findings import Fix, unknown
from gpufleet_compat.model.status import rank
from gpufleet_compat.rules import GPU_RULES, HOST_RULES, IMPORT_RULES
from gpufleet_compat.rules.libraries import unreadable_libraries
from gpufleet_compat.rules.packages import files_are_missing
from gpufleet_compat.rules.standalone import left_on_the_cpu
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

MAKE_READABLE = Fix("Let its owner read it, or mount it. Its owner can run gpufleet check on it.")
RULES_FAILED = "gpufleet's own rules failed on it."

log = logging.getLogger(__name__)


class StackWithAddons(NamedTuple):
    stack: Stack
    addons: Addons


def judge_stack(subject: StackWithAddons, host_gpu: HostGpu) -> Verdict:
    """Return the verdict on one stack. A rule that raises makes only this verdict unknown."""
    stack, addons = subject
    try:
        findings, was_read = _stack_findings(stack, host_gpu), stack.build.probe.state == Probe.READ
        on_gpu = bool(stack.build.uses_cuda and host_gpu.gpu)
        if was_read:
            # An add-on cannot do better on a card or a driver than its framework.
            failed = {found.cause for found in findings if found.status in ("broken", "degraded")}
            failed |= {"ptx-jit"} if "gpu-too-new" in failed else set()
            on_card = host_gpu.once(Addons.gpu_findings, addons, host_gpu) if on_gpu else []
            findings += [*addons.import_findings, *unread_sites(stack.install.imports)]
            findings += [found for found in on_card if found.cause not in failed]
        if stack.framework.package.standalone:
            _name_distribution(findings, stack, host_gpu)
            # With its own files overwritten or gone, it never gets as far as CUDA.
            findings.sort(key=lambda found: found.cause != "package-conflict")
        verdict = verdict_from(host_gpu, findings)
        if was_read:
            verdict.MergeFrom(host_gpu.once(_details, subject, host_gpu))
        # The framework may take any toolkit, but an add-on that compiles with it does not.
        if stack.is_described and any(found.cause == "build-tools" for found in findings):
            verdict.would_work.pop("cuda", None)
    except Exception as error:
        verdict = verdict_from(host_gpu, [rules_failed(stack.environment.path, error)])
    verdict.framework, verdict.version = stack.build.framework, stack.build.version
    return verdict


def _name_distribution(findings: list[Finding], stack: Stack, host_gpu: HostGpu) -> None:
    """Say which of a standalone package's many names is installed, as in onnxruntime-gpu."""
    of_host = host_findings(host_gpu)
    for found in findings:
        if not found.distribution and found not in of_host:
            found.distribution = stack.build.distribution


def rules_failed(environment: str, error: Exception) -> Finding:
    log.error("The rules failed on %r", environment, exc_info=error)
    report = Fix("Please report this, with the output of gpufleet check --json.")
    return unknown(RULES_FAILED, type(error).__name__, fix=report)


def _details(subject: StackWithAddons, host_gpu: HostGpu) -> Verdict:
    """Return the part of a verdict that says what was checked, and what gets loaded."""
    (stack, addons), verdict = subject, Verdict()
    on_gpu = bool(stack.build.uses_cuda and host_gpu.gpu)
    if not any(addon.is_framework for addon in addons.members):
        parts = "packages, libraries, GPU code, driver" if on_gpu else "packages"
        how = "catalogue" if stack.is_described else parts
        verdict.checked.append(f"{stack.build.framework} {stack.build.version}: {how}")
    verdict.checked.extend(addons.checked(on_gpu=on_gpu))
    probes = {site.distributions_probe.state for site in stack.environment.sites}
    is_current = host_gpu.snapshot.reads_distributions or stack.is_described or addons.members
    if probes == {Probe.NOT_COLLECTED} and not is_current:
        verdict.not_judged.append("add-ons, which its agent is too old to read")
    if stack.build.uses_cuda:
        _add_what_it_loads(verdict, stack, host_gpu)
    return verdict


def _add_what_it_loads(verdict: Verdict, stack: Stack, host_gpu: HostGpu) -> None:
    load = stack.load
    if load.cuda_version:
        verdict.cuda_version = load.cuda_version
    if load.cudnn_version:
        verdict.cudnn_version = load.cudnn_version
    if stack.is_described:
        verdict.would_work.update(what_would_work(stack, host_gpu))
        return
    for name, loaded in load.process.loaded.items():
        if nvidia.is_nvidia_library(name) and name not in load.process.missing:
            verdict.libraries[name] = loaded.library.real_path or loaded.library.path


def _stack_findings(stack: Stack, host_gpu: HostGpu) -> list[Finding]:
    build = stack.build
    if build.probe.state == Probe.ABSENT:
        return [files_are_missing(stack)]
    if build.probe.state != Probe.READ:
        run_check = Fix("Run gpufleet check where it is installed.")
        fix = run_check if stack.is_described else MAKE_READABLE
        return [unknown(f"{stack.title} could not be read.", f"{build.probe.detail}.", fix=fix)]
    # Its own libraries say where CUDA is looked for, so no search can be replayed without them.
    if build.uses_cuda and (unread := host_gpu.once(_unread, stack)):
        return unread[:1]
    findings = list(host_gpu.once(_import_findings, stack, host_gpu))
    if on_cpu := host_gpu.once(left_on_the_cpu, stack, host_gpu):
        return [*findings, on_cpu]
    if build.uses_cuda or host_gpu.has_no_gpu:
        findings = host_findings(host_gpu) + findings
    # With no card known and no answer from the driver, what is missing may not matter.
    if build.uses_cuda and host_gpu.gpu:
        findings += [found for rule in GPU_RULES for found in host_gpu.findings(rule, stack)]
    # A slow start does not matter on a GPU that the build cannot use at all.
    is_too_new = any((f.status, f.cause) == ("broken", "gpu-too-new") for f in findings)
    return [finding for finding in findings if not (is_too_new and finding.cause == "ptx-jit")]


def _unread(stack: Stack) -> list[Finding]:
    return list(unreadable_libraries(stack, own=True))


def _import_findings(stack: Stack, host_gpu: HostGpu) -> list[Finding]:
    return [found for rule in IMPORT_RULES for found in host_gpu.findings(rule, stack)]


def host_findings(host_gpu: HostGpu) -> list[Finding]:
    return list(host_gpu.once(_host_findings, host_gpu))


def _host_findings(host_gpu: HostGpu) -> list[Finding]:
    return [found for rule in HOST_RULES for found in rule(host_gpu)]


def verdict_from(host_gpu: HostGpu, findings: list[Finding]) -> Verdict:
    findings = sorted(findings, key=lambda finding: rank(finding.status))
    gpu = host_gpu.gpu
    is_named = gpu and gpu.probe.state != Probe.ASSUMED
    return Verdict(
        host=host_gpu.snapshot.host.name,
        status=findings[0].status if findings else "ok",
        findings=findings,
        gpu=host_gpu.gpu_name if is_named else None,
        gpu_id=(id_of(gpu) or None) if gpu else None,
        compute_capability=host_gpu.capability,
        driver_version=host_gpu.driver_version,
        assumed=host_gpu.snapshot.assumed,
    )
