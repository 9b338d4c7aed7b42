"""One verdict on a description that can be read in several ways."""

from collections.abc import Sequence

from gpufleet_compat.model.findings import Fix, unknown
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_proto.verdicts_pb2 import Verdict


def across_chips(readings: Sequence[Verdict]) -> Verdict:
    return _agreed(
        readings,
        [f"With compute capability {one.compute_capability}" for one in readings],
        f"{readings[0].gpu} was sold with different chips, and it depends on which this is.",
        Fix(
            "Give its compute capability too.", ("nvidia-smi --query-gpu=compute_cap --format=csv",)
        ),
    )


def across_releases(earlier: Verdict, later: Verdict) -> Verdict:
    earlier.version = later.version
    return _agreed(
        [earlier, later],
        ["Built like the release before it,", "Built like the release that it led to,"],
        "This nightly build lies between two releases, and it depends on which it is like.",
        Fix("Run gpufleet check where it is installed."),
    )


def _agreed(readings: Sequence[Verdict], titles: Sequence[str], summary: str, fix: Fix) -> Verdict:
    """The worst of them if they all work or all fail alike, and otherwise unknown."""
    worst = min(reversed(readings), key=lambda one: rank(one.status))
    statuses = {one.status for one in readings}
    if len(statuses) > 1 and not statuses.issubset(WORKING):
        outcomes = (f"{t} it is {one.status}." for t, one in zip(titles, readings, strict=True))
        either = unknown(summary, *outcomes, fix=fix)
        either.cause, either.docs = worst.findings[0].cause, worst.findings[0].docs
        del worst.findings[:]
        worst.findings.append(either)
        worst.status = either.status
    return worst
