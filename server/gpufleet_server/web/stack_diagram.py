"""A verdict as a chain of components, from GPU to framework and any add-on at fault."""

import copy
from dataclasses import dataclass

from gpufleet_compat.addon import addon_of
from gpufleet_compat.model.status import WORKING
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.web import formatting

TITLES = {
    "gpu": "GPU",
    "driver": "Driver",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "framework": "Framework",
}
_ABSENCES = {
    "no-gpu": "none",
    "driver-missing": "none",
    "cuda-missing": "not found",
    "cudnn-missing": "not found",
}


@dataclass(frozen=True)
class Link:
    title: str
    value: str
    note: str
    # A status, or else "not used" or "not checked".
    state: str
    findings: list[Finding]


def links_of(verdict: Verdict, gpus: str) -> list[Link]:
    capability = verdict.compute_capability
    shown = {
        "gpu": (gpus, f"compute capability {capability}" if capability else ""),
        "driver": (verdict.driver_version, ""),
        "cuda": (verdict.cuda_version, ""),
        "cudnn": (verdict.cudnn_version, ""),
        "framework": (formatting.release(verdict), ""),
    }
    own = [f for f in verdict.findings if not addon_of(f, verdict)]
    of_addons = [finding for finding in verdict.findings if finding not in own]
    if of_addons:
        verdict = copy.deepcopy(verdict)
        verdict.status = own[0].status if own else "ok"
    links = []
    for component, (value, note) in shown.items():
        findings = [finding for finding in own if finding.component == component]
        if findings and findings[0].status != "ok":
            state = findings[0].status
            if not value and state != "unknown":
                value = _ABSENCES.get(findings[0].cause, "")
        else:
            state = _state_without_fault(component, value, verdict)
        links.append(Link(TITLES[component], value, note, state, findings))
    if of_addons and (worst := of_addons[0]).status != "ok":
        others = len({f.distribution for f in of_addons if f.status != "ok"}) - 1
        note = f"and {others} more" if others else ""
        links.append(Link("Add-on", worst.distribution, note, worst.status, of_addons))
    return links


def _state_without_fault(component: str, value: str, verdict: Verdict) -> str:
    """Return the state of a link with no fault. One that the rules never reached is not "ok"."""
    causes = {finding.cause for finding in verdict.findings}
    if component == "framework":
        return "ok" if value else "not checked"
    if verdict.status == "cpu-only" or "cpu-build" in causes:
        return "not used"
    if verdict.status in WORKING:
        return "ok"
    was_loaded = verdict.libraries or verdict.cuda_version or verdict.cudnn_version
    is_at_fault = any(finding.component != "framework" for finding in verdict.findings)
    return "ok" if value and verdict.gpu and (was_loaded or is_at_fault) else "not checked"
