"""A verdict as five links, each with the findings that are about it."""

import re
from dataclasses import dataclass

from gpufleet_compat.model.status import WORKING
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.web import formatting

GPU, DRIVER, CUDA, CUDNN, FRAMEWORK = "GPU", "Driver", "CUDA", "cuDNN", "Framework"

# By the start of a cause. Any other is the framework's.
_BY_CAUSE = {
    "no-gpu": GPU,
    "gpu-": GPU,
    "ptx-jit": GPU,
    "hardware-fault": GPU,
    "driver-": DRIVER,
    "cuda-": CUDA,
    "cudnn-": CUDNN,
}
# "undetermined" names no link, but its summary says what could not be read.
_BY_SUMMARY = {
    r"driver|libcuda\.|nvcuda": DRIVER,
    r"cudnn": CUDNN,
    r"\bcuda\b|\blib(cu|nv|nccl)|64_\d+\.dll": CUDA,
    r"\bGPUs\b|compute capability": GPU,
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
        GPU: (gpus, f"compute capability {capability}" if capability else ""),
        DRIVER: (verdict.driver_version, ""),
        CUDA: (verdict.cuda_version, ""),
        CUDNN: (verdict.cudnn_version, ""),
        FRAMEWORK: (formatting.release(verdict), ""),
    }
    links = []
    for title, (value, note) in shown.items():
        findings = [found for found in verdict.findings if link_of(found, verdict) == title]
        if findings and findings[0].status != "ok":
            state = findings[0].status
            if not value and state != "unknown":
                value = _ABSENCES.get(findings[0].cause, "")
        else:
            state = _state_without_fault(title, value, verdict)
        links.append(Link(title, value, note, state, findings))
    return links


def link_of(finding: Finding, verdict: Verdict) -> str:
    if finding.cause != "undetermined":
        starts = (link for start, link in _BY_CAUSE.items() if finding.cause.startswith(start))
        return next(starts, FRAMEWORK)
    if verdict.gpu and finding.summary.startswith(verdict.gpu):
        return GPU
    named = (link for words, link in _BY_SUMMARY.items() if re.search(words, finding.summary, re.I))
    return next(named, FRAMEWORK)


def _state_without_fault(title: str, value: str, verdict: Verdict) -> str:
    """A link that the rules never reached must not pass for a sound one."""
    causes = {found.cause for found in verdict.findings}
    if title == FRAMEWORK:
        return "ok" if value else "not checked"
    if verdict.status == "cpu-only" or "cpu-build" in causes:
        return "not used"
    if verdict.status in WORKING:
        return "ok"
    was_loaded = verdict.libraries or verdict.cuda_version or verdict.cudnn_version
    is_at_fault = any(link_of(found, verdict) != FRAMEWORK for found in verdict.findings)
    return "ok" if value and verdict.gpu and (was_loaded or is_at_fault) else "not checked"
