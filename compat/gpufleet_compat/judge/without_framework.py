"""Verdicts on a distribution that has no framework, and on an environment with no GPU package."""

from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.judge.addons import Addons
from gpufleet_compat.judge.stack import host_findings, rules_failed, verdict_from
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_proto.facts_pb2 import Environment, Probe
from gpufleet_proto.verdicts_pb2 import Verdict


def judge_alone(alone: Addons, host_gpu: HostGpu) -> Verdict | None:
    """Return the verdict on one distribution, or None if it has neither GPU use nor a fault."""
    (addon,) = alone.members
    on_gpu = bool(addon.uses_cuda and host_gpu.gpu)
    try:
        findings = list(alone.import_findings)
        if addon.uses_cuda:
            findings += host_findings(host_gpu) + (alone.gpu_findings(host_gpu) if on_gpu else [])
        elif all(found.status == "ok" for found in findings):
            return None
    except Exception as error:
        findings = [rules_failed(addon.environment.path, error)]
    verdict = verdict_from(host_gpu, findings)
    verdict.framework, verdict.version = addon.name, addon.package.version
    verdict.checked.extend(alone.checked(on_gpu=on_gpu))
    return verdict


def has_no_gpu_package(environment: Environment) -> bool:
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
        evidence=["None of its packages links CUDA or has GPU code."],
        symptom="Programs run on the CPU",
        fix=Fix("Nothing, unless it should use a GPU: then install a GPU package."),
    )
    verdict = verdict_from(host_gpu, [nothing])
    verdict.checked.extend(line for alone in distributions for line in alone.checked(on_gpu=False))
    return verdict
