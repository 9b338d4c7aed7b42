"""What a pasted log says about a GPU stack."""

from collections.abc import Iterable

from gpufleet_compat.logs import context
from gpufleet_compat.logs.chunks import split_into_chunks
from gpufleet_compat.logs.crashes import Crashes
from gpufleet_compat.logs.matches import LogMatches
from gpufleet_compat.logs.ranking import findings
from gpufleet_compat.logs.signatures import SIGNATURES
from gpufleet_proto.verdicts_pb2 import Finding


def explain(chunks: Iterable[str]) -> list[Finding]:
    """What ended the program, then side issues, then notices. Chunks may be cut anywhere."""
    wordings = [wording for signature in SIGNATURES for wording in signature.wordings]
    sightings = LogMatches([*wordings, *context.WORDINGS])
    crashes = Crashes()
    for window in split_into_chunks(chunks):
        sightings.read(window)
        crashes.read(window)
    return findings(SIGNATURES, sightings, crashes)
