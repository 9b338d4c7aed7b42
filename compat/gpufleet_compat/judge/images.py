"""Verdicts on an environment in an image: the same rules, with the host's driver put in."""

from collections.abc import Callable

from gpufleet_compat.containers.injection import LIBCUDA, Injection, injection_of
from gpufleet_compat.containers.modes import Mode, modes_of
from gpufleet_compat.fixes.images import fix_in_image
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.judge.stack import host_findings
from gpufleet_compat.model.findings import set_fix
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_compat.rules import container_runtime, images
from gpufleet_proto.facts_pb2 import Environment, Probe
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

_Judge = Callable[[HostGpu, Injection], list[Verdict]]


def judge_in_image(environment: Environment, host_gpu: HostGpu, judge: _Judge) -> list[Verdict]:
    """Return what `judge` says inside a container, with what may keep that from starting."""
    by_framework: dict[str, list[Verdict]] = {}
    for mode in modes_of(environment.image, host_gpu.snapshot.container_runtime):
        for verdict in _in_mode(environment, mode, host_gpu, judge):
            by_framework.setdefault(verdict.framework, []).append(verdict)
    return list(map(_whichever_mode, by_framework.values()))


def _in_mode(
    environment: Environment, mode: Mode, host_gpu: HostGpu, judge: _Judge
) -> list[Verdict]:
    image, of_host = environment.image, host_findings(host_gpu)
    verdicts = judge(host_gpu, injection_of(environment, mode, host_gpu))
    for verdict in verdicts:
        findings = list(verdict.findings)
        if not any(
            found.cause == "driver-mismatch" and found.status == "broken" for found in findings
        ):
            findings += images.compat_suits_branch(
                image, verdict.libraries.get(LIBCUDA, ""), host_gpu
            )
        for found in findings:
            if not host_gpu.sweep and found not in of_host:
                set_fix(found, fix_in_image(found, verdict, environment))
        # What stops the container from starting comes before what would fail inside it.
        first = [*(f for f in findings if f in of_host), *images.is_for_this_cpu(image, host_gpu)]
        is_cpu_build = any(found.cause == "cpu-build" for found in findings)
        if host_gpu.gpu and not is_cpu_build and environment.probe.state != Probe.UNREADABLE:
            first += _at_start(environment, verdict.framework, mode, host_gpu)
            verdict.checked.append(f"image: as started by {mode.command}")
        _set_findings(verdict, [*first, *(f for f in findings if f not in of_host)])
        verdict.image = image.name
    return verdicts


def _at_start(
    environment: Environment, framework: str, mode: Mode, host_gpu: HostGpu
) -> list[Finding]:
    image = environment.image
    return [
        *container_runtime.runtime_is_there(image, mode, host_gpu),
        *images.conditions_are_met(image, mode, host_gpu),
        *images.asks_for_cuda(image, mode, host_gpu),
        *container_runtime.containers_have_gpu(image, framework, host_gpu),
    ]


def _whichever_mode(alike: list[Verdict]) -> Verdict:
    """Return the worst of one stack's verdicts, as `unknown` if it works in another mode."""
    worst = min(alike, key=lambda verdict: rank(verdict.status))
    if worst.status == "broken" and any(verdict.status != "broken" for verdict in alike):
        works = any(verdict.status in WORKING for verdict in alike)
        for found in worst.findings:
            if found.status == "broken":
                found.status = "unknown"
                found.evidence.append(
                    f"It {'works' if works else 'may work'} in the container toolkit's other mode. "
                    "Which one its engine takes is not known."
                )
        _set_findings(worst, list(worst.findings))
    return worst


def _set_findings(verdict: Verdict, findings: list[Finding]) -> None:
    ordered = Verdict(findings=sorted(findings, key=lambda found: rank(found.status)))
    del verdict.findings[:]
    verdict.MergeFrom(ordered)
    verdict.status = verdict.findings[0].status if findings else "ok"
