"""Diagnoses a GPU stack from a pasted log. `explanation` adds the remedies that need `judge`."""

from collections.abc import Iterable

from gpufleet_compat.logs import context
from gpufleet_compat.logs.chunks import split_into_chunks
from gpufleet_compat.logs.crashes import Crashes
from gpufleet_compat.logs.matches import LogMatches
from gpufleet_compat.logs.ranking import LogFinding, findings
from gpufleet_compat.logs.signatures import SIGNATURES


def diagnose(parts: Iterable[str]) -> list[LogFinding]:
    """Return findings: fatal, then side issues, then notices. `parts` may be cut anywhere."""
    patterns = [pattern for signature in SIGNATURES for pattern in signature.patterns]
    matches = LogMatches([*patterns, *context.PATTERNS])
    crashes = Crashes()
    for chunk in split_into_chunks(parts):
        matches.read(chunk)
        crashes.read(chunk)
    return findings(SIGNATURES, matches, crashes)
