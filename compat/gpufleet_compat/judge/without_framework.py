"""Verdicts on a distribution that has no framework, and on an environment with no GPU package."""

from copy import deepcopy

from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.judge.addons import Addons, unread_sites
from gpufleet_compat.judge.stack import host_findings, rules_failed, verdict_from
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.launches import Imports, activated
from gpufleet_compat.rules.packages import interpreter_findings
from gpufleet_proto.facts_pb2 import Environment, Probe
from gpufleet_proto.verdicts_pb2 import Finding, Verdict


def judge_alone(alone: Addons, host_gpu: HostGpu) -> Verdict | None:
    """Return the verdict on one distribution, or None if it has neither GPU use nor a fault."""
    (addon,) = alone.members
    try:
        findings = list(alone.import_findings)
        if addon.uses_cuda:
            module = next(iter(addon.distribution.import_names), addon.name)
            findings += interpreter_findings(addon.environment, addon.os, module)
            findings += _on_gpu(alone, host_gpu)
        elif all(found.status == "ok" for found in findings):
            return None
    except Exception as error:
        findings = [rules_failed(addon.environment.path, error)]
    verdict = verdict_from(host_gpu, findings)
    verdict.framework, verdict.version = addon.name, addon.package.version
    verdict.checked.extend(alone.checked(on_gpu=addon.uses_cuda and bool(host_gpu.gpu)))
    return verdict


def _on_gpu(alone: Addons, host_gpu: HostGpu) -> list[Finding]:
    findings = host_findings(host_gpu) + (alone.gpu_findings(host_gpu) if host_gpu.gpu else [])
    if not alone.members[0].needs_gpu:
        findings = deepcopy(findings)
        for found in findings:
            found.status = "cpu-only" if found.status == "broken" else found.status
    return findings


def has_no_gpu_package(environment: Environment) -> bool:
    """Return True if it was reported only for being named. Older agents report none such."""
    sites = environment.sites
    was_read = any(site.distributions_probe.state != Probe.NOT_COLLECTED for site in sites)
    is_described = environment.kind == "described"
    return was_read and not is_described and not any(site.builds for site in sites)


def judge_without_gpu_package(
    environment: Environment, distributions: list[Addons], host_gpu: HostGpu
) -> Verdict:
    nothing = finding(
        "cpu-only",
        "cpu-build",
        "Nothing in it uses a GPU.",
        evidence=["None of its packages loads CUDA or has GPU code."],
        symptom="Programs run on the CPU",
        fix=Fix("Nothing, unless it should use a GPU: then install a GPU package."),
    )
    findings = [
        *interpreter_findings(environment, host_gpu.os, "..."),
        *unread_sites(Imports(environment, activated(environment))),
    ]
    verdict = verdict_from(host_gpu, findings or [nothing])
    verdict.checked.extend(line for alone in distributions for line in alone.checked(on_gpu=False))
    return verdict
