"""What has become of an open alert's verdicts."""

from collections.abc import Iterable

from gpufleet_compat.model.status import WORKING
from gpufleet_proto.verdicts_pb2 import Verdict


def still_failing(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Return those that have not been fixed, deleted or accepted since the alert."""
    return [each for each in verdicts if each.now not in (*WORKING, "gone", "accepted")]
