"""From sightings to findings: which is the cause, which its symptom, and what came of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpufleet_compat.logs.context import context_of
from gpufleet_compat.logs.crashes import Crashes
from gpufleet_compat.logs.matches import LogMatches
from gpufleet_compat.logs.signature import Diagnosis, MatchedLog, Signature, not_stack
from gpufleet_compat.logs.unrecognised import diagnosis_of
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.status import Cause
from gpufleet_proto.verdicts_pb2 import Finding

_MOST_EVIDENCE = 8
_ROLES = ("fatal", "side-issue", "notice")
# Unlike the others, each of these causes stands for many unrelated things.
_MANIFOLD = ("not-stack", "package-conflict", None)
_REFUTED = not_stack("A message says that no GPU can be used, but the log then shows one in use.")
_ROUTINE = not_stack("These are the usual messages of a framework that starts. None is an error.")


@dataclass
class _Lead:
    diagnosis: Diagnosis
    evidence: list[str]
    ended_program: bool
    harmless: bool = False
    explained_by: tuple[Cause, ...] = ()
    symptom: str = field(init=False)

    def __post_init__(self) -> None:
        self.symptom = self.evidence[0]

    @property
    def role(self) -> str:
        return "fatal" if self.ended_program else "notice" if self.harmless else "side-issue"

    def absorb(self, other: "_Lead") -> None:
        self.evidence += other.evidence
        if other.ended_program and not self.ended_program:
            self.ended_program, self.symptom = True, other.symptom


def findings(
    signatures: Sequence[Signature], sightings: LogMatches, crashes: Crashes
) -> list[Finding]:
    """Within a role, the order of `signatures` decides."""
    context = context_of(sightings)
    leads = [
        lead
        for signature in signatures
        if (found := sightings.of(signature.wordings))
        if (lead := _lead(signature, MatchedLog(found, context), crashes))
    ]
    crash = crashes.last()
    if crash and not any(lead.ended_program for lead in leads):
        diagnosis, explained_by = diagnosis_of(crash)
        leads.append(_Lead(diagnosis, [crash.quote], True, explained_by=explained_by))
    if not leads and context.routine:
        leads.append(_Lead(_ROUTINE, [context.routine], ended_program=False, harmless=True))
    leads = _one_per_cause(_without_symptoms(leads))
    return [_finding(lead) for lead in sorted(leads, key=lambda lead: _ROLES.index(lead.role))]


def _lead(signature: Signature, seen: MatchedLog, crashes: Crashes) -> _Lead | None:
    diagnosis = signature.diagnose(seen)
    if not diagnosis:
        return None
    if seen.context.wsl and diagnosis.cause.startswith("driver-"):
        diagnosis = replace(diagnosis, fix=_in_wsl(diagnosis))
    evidence = [sighting.quote for sighting in seen.sightings]
    last = seen.sightings[-1].position
    harmless = diagnosis.status == "ok" and not signature.fatal
    ended = not harmless and _ended_program(signature, seen, diagnosis, crashes)
    if signature.hides_gpu and not ended and seen.context.gpu_used_at > last:
        return _Lead(_REFUTED, evidence, ended_program=False, harmless=True)
    return _Lead(diagnosis, evidence, ended, harmless, signature.explained_by)


def _in_wsl(diagnosis: Diagnosis) -> Fix:
    """There is no kernel module to build or load there."""
    if diagnosis.cause in ("driver-too-old", "driver-drops-gpu"):
        return Fix(f"{diagnosis.fix.advice} Change the driver in Windows, never inside WSL.")
    return Fix(
        "Install the NVIDIA driver in Windows, never inside WSL, and remove any Linux driver or "
        "stub of libcuda that hides it. Then run `wsl --shutdown` in Windows."
    )


def _ended_program(
    signature: Signature, seen: MatchedLog, diagnosis: Diagnosis, crashes: Crashes
) -> bool:
    crash, last = crashes.last(), seen.sightings[-1].position
    if signature.fatal:
        superseded = crash and not crash.second_hand and last < crash.start
        return crashes.near_end(last) and not superseded
    if not crash or diagnosis.status == "degraded":
        return False
    return any(crash.start <= sighting.position <= crash.end for sighting in seen.sightings)


def _without_symptoms(leads: list[_Lead]) -> list[_Lead]:
    """Only an earlier signature explains a later one, so two symptoms never explain each other."""
    kept: list[_Lead] = []
    for lead in leads:
        causes = (
            earlier
            for earlier in kept
            if earlier.diagnosis.cause in lead.explained_by and not earlier.harmless
        )
        if cause := min(causes, key=lambda lead: lead.diagnosis.status == "degraded", default=None):
            cause.absorb(lead)
        else:
            kept.append(lead)
    return kept


def _one_per_cause(leads: list[_Lead]) -> list[_Lead]:
    merged: dict[object, _Lead] = {}
    for lead in sorted(leads, key=lambda lead: not lead.ended_program):
        cause = lead.diagnosis.cause
        first = merged.setdefault(lead.diagnosis if cause in _MANIFOLD else cause, lead)
        if first is not lead:
            first.absorb(lead)
    return list(merged.values())


def _finding(lead: _Lead) -> Finding:
    diagnosis = lead.diagnosis
    result = finding(
        "broken" if lead.ended_program and diagnosis.status == "degraded" else diagnosis.status,
        diagnosis.cause,
        diagnosis.summary,
        evidence=list(dict.fromkeys(lead.evidence))[:_MOST_EVIDENCE],
        symptom=lead.symptom,
        fix=diagnosis.fix,
    )
    result.role = lead.role
    return result
