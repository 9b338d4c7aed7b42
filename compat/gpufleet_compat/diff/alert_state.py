"""The current state of an open alert's verdicts."""

from collections.abc import Iterable

from gpufleet_compat.model.status import WORKING
from gpufleet_proto.verdicts_pb2 import Verdict


def still_failing(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Return the verdicts that have not been fixed, deleted or accepted since the alert."""
    return [v for v in verdicts if v.now not in (*WORKING, "gone", "accepted")]
