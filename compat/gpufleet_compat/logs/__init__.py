"""Diagnoses a GPU stack from a pasted log."""

from collections.abc import Iterable

from gpufleet_compat.logs import context
from gpufleet_compat.logs.chunks import split_into_chunks
from gpufleet_compat.logs.crashes import Crashes
from gpufleet_compat.logs.matches import LogMatches
from gpufleet_compat.logs.ranking import findings
from gpufleet_compat.logs.signatures import SIGNATURES
from gpufleet_proto.verdicts_pb2 import Finding


def explain(parts: Iterable[str]) -> list[Finding]:
    """Return findings: fatal, then side issues, then notices. `parts` may be cut anywhere."""
    patterns = [pattern for signature in SIGNATURES for pattern in signature.patterns]
    matches = LogMatches([*patterns, *context.PATTERNS])
    crashes = Crashes()
    for chunk in split_into_chunks(parts):
        matches.read(chunk)
        crashes.read(chunk)
    return findings(SIGNATURES, matches, crashes)
