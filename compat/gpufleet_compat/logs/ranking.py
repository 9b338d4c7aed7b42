"""Turns matches into findings: separates causes from symptoms, and gives each a role."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpufleet_compat.logs.context import context_of
from gpufleet_compat.logs.crashes import Crashes
from gpufleet_compat.logs.matches import LogMatches
from gpufleet_compat.logs.signature import Diagnosis, LoggedStack, MatchedLog, Signature, not_stack
from gpufleet_compat.logs.unrecognised import diagnosis_of
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.status import Cause
from gpufleet_proto.verdicts_pb2 import Finding

_MAX_EVIDENCE = 8
_ROLES = ("fatal", "side-issue", "notice")
# Unlike the others, each of these causes stands for many unrelated things.
_BROAD_CAUSES = ("not-stack", "package-conflict", None)
# These lie with the machine or the program, in whichever package they surface.
_OF_NO_PACKAGE = ("driver-", "no-gpu", "hardware-fault", "container-runtime", "not-stack")
_REFUTED = not_stack("A message says that no GPU can be used, but the log then shows one in use.")
_ROUTINE = not_stack("These are the usual messages of a framework that starts. None is an error.")


class LogFinding(NamedTuple):
    finding: Finding
    stack: LoggedStack | None


@dataclass
class _Candidate:
    diagnosis: Diagnosis
    evidence: list[str]
    ended_program: bool
    harmless: bool = False
    explained_by: tuple[Cause, ...] = ()
    # Where its matches end.
    positions: frozenset[int] = frozenset()
    is_recognised: bool = True
    symptom: str = field(init=False)

    def __post_init__(self) -> None:
        self.symptom = self.evidence[0]

    @property
    def role(self) -> str:
        return "fatal" if self.ended_program else "notice" if self.harmless else "side-issue"

    def absorb(self, other: "_Candidate") -> None:
        self.evidence += other.evidence
        if other.ended_program and not self.ended_program:
            self.ended_program, self.symptom = True, other.symptom


def findings(
    signatures: Sequence[Signature], matches: LogMatches, crashes: Crashes
) -> list[LogFinding]:
    """Return the findings ordered by role, and within a role in the order of `signatures`."""
    context = context_of(matches)
    candidates = [
        candidate
        for signature in signatures
        if (own := matches.of(signature.patterns))
        if (candidate := _candidate(signature, MatchedLog(own, context), crashes))
    ]
    # One line cannot be both a fault and harmless.
    faults = {at for c in candidates if not c.harmless for at in c.positions}
    candidates = [c for c in candidates if not (c.harmless and c.positions & faults)]
    crash = crashes.last()
    if crash and not any(candidate.ended_program for candidate in candidates):
        diagnosis, explained_by = diagnosis_of(crash)
        is_known = any(crash.start <= at <= crash.end for at in faults)
        candidates.append(
            _Candidate(diagnosis, [crash.quote], True, False, explained_by, is_recognised=is_known)
        )
    if not candidates and context.routine:
        candidates = [_Candidate(_ROUTINE, [context.routine], ended_program=False, harmless=True)]
    candidates = _one_per_cause(_without_symptoms(candidates))
    return list(map(_finding, sorted(candidates, key=lambda c: _ROLES.index(c.role))))


def _candidate(signature: Signature, log: MatchedLog, crashes: Crashes) -> _Candidate | None:
    diagnosis = signature.diagnose(log)
    if not diagnosis:
        return None
    if log.context.wsl and diagnosis.cause.startswith("driver-"):
        diagnosis = replace(diagnosis, fix=_wsl_fix(diagnosis), stack=None)
    if not (diagnosis.distribution or diagnosis.cause.startswith(_OF_NO_PACKAGE)):
        diagnosis = replace(diagnosis, distribution=log.addon)
    evidence = [match.quote for match in log.matches]
    last = log.matches[-1].position
    harmless = diagnosis.status == "ok" and not signature.fatal
    ended = not harmless and _ended_program(signature, log, diagnosis, crashes)
    if signature.hides_gpu and not ended and log.context.gpu_used_at > last:
        return _Candidate(_REFUTED, evidence, ended_program=False, harmless=True)
    positions = frozenset(match.position for match in log.matches)
    return _Candidate(diagnosis, evidence, ended, harmless, signature.explained_by, positions)


def _wsl_fix(diagnosis: Diagnosis) -> Fix:
    """Return the driver fix for WSL, which has no kernel module to build or load."""
    if diagnosis.cause in ("driver-too-old", "driver-drops-gpu"):
        return Fix(f"{diagnosis.fix.advice} Change the driver in Windows, never inside WSL.")
    return Fix(
        "Install the NVIDIA driver in Windows, never inside WSL, and remove any Linux driver or "
        "stub of libcuda that hides it. Then run `wsl --shutdown` in Windows."
    )


def _ended_program(
    signature: Signature, log: MatchedLog, diagnosis: Diagnosis, crashes: Crashes
) -> bool:
    crash, last = crashes.last(), log.matches[-1].position
    if signature.fatal:
        superseded = crash and not crash.indirect and last < crash.start
        return crashes.near_end(last) and not superseded
    if not crash or diagnosis.status == "degraded":
        return False
    return any(crash.start <= match.position <= crash.end for match in log.matches)


def _without_symptoms(candidates: list[_Candidate]) -> list[_Candidate]:
    """Merge each symptom into its cause. Only earlier ones count, so there are no cycles."""
    kept: list[_Candidate] = []
    for candidate in candidates:
        causes = (
            earlier
            for earlier in kept
            if earlier.diagnosis.cause in candidate.explained_by and not earlier.harmless
            # A mere warning, or a guess, does not explain an error that is not known.
            if candidate.is_recognised or earlier.diagnosis.status == "broken"
        )
        if cause := min(causes, key=lambda c: c.diagnosis.status == "degraded", default=None):
            cause.absorb(candidate)
        else:
            kept.append(candidate)
    return kept


def _one_per_cause(candidates: list[_Candidate]) -> list[_Candidate]:
    merged: dict[object, _Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: not candidate.ended_program):
        cause = candidate.diagnosis.cause
        key = candidate.diagnosis if cause in _BROAD_CAUSES else cause
        first = merged.setdefault(key, candidate)
        if first is not candidate:
            first.absorb(candidate)
    return list(merged.values())


def _finding(candidate: _Candidate) -> LogFinding:
    diagnosis, ended = candidate.diagnosis, candidate.ended_program
    result = finding(
        "broken" if ended and diagnosis.status == "degraded" else diagnosis.status,
        diagnosis.cause,
        diagnosis.summary,
        evidence=list(dict.fromkeys(candidate.evidence))[:_MAX_EVIDENCE],
        symptom=candidate.symptom,
        fix=diagnosis.fix,
        distribution=diagnosis.distribution,
    )
    result.role = candidate.role
    return LogFinding(result, diagnosis.stack)
