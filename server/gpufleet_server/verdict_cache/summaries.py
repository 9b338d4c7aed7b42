"""What lists, filters and metrics need of a stack's verdicts."""

import json
from collections import Counter
from collections.abc import Sequence
from sys import intern
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpufleet_compat.addon import addon_of
from gpufleet_compat.model.status import rank
from gpufleet_proto.verdicts_pb2 import Finding, Verdict


class VerdictSummary(NamedTuple):
    framework: str
    version: str
    cuda_version: str
    cudnn_version: str
    gpu: str
    compute_capability: str
    status: str
    cause: str
    summary: str
    # How many verdicts it stands for.
    gpus: int = 1


class AddonFault(NamedTuple):
    """The worst finding on an add-on, over the GPUs."""

    framework: str
    distribution: str
    status: str
    cause: str


class Summaries:
    """One stack's summaries. Get it from `shared`, so that equal ones are one object."""

    __slots__ = ("__weakref__", "addon_faults", "each", "gpus_listed_alone", "text", "worst")

    def __init__(self, text: str) -> None:
        self.text = text
        each, addon_faults, gpus_listed_alone = json.loads(text)
        # One for each framework and model of GPU, or more where such GPUs fare differently.
        self.each = [VerdictSummary._make([*map(intern, texts), gpus]) for *texts, gpus in each]
        worst: dict[str, VerdictSummary] = {}
        for summary in sorted(self.each, key=lambda summary: rank(summary.status)):
            worst.setdefault(summary.framework, summary)
        # For each framework, the worst over the GPUs.
        self.worst = list(worst.values())
        self.addon_faults = tuple(AddonFault(*fields) for fields in addon_faults)
        self.gpus_listed_alone: tuple[int, ...] = tuple(gpus_listed_alone)


_shared: WeakValueDictionary[str, Summaries] = WeakValueDictionary()


def shared(text: str) -> Summaries:
    return _shared.get(text) or _shared.setdefault(text, Summaries(text))


NOT_YET_JUDGED = json.dumps(
    [[["", "", "", "", "", "", "unknown", "undetermined", "It is still being judged.", 1]], [], []]
)


def text_of(verdicts: Sequence[Verdict], gpus_listed_alone: frozenset[int] = frozenset()) -> str:
    """Return the summaries as they are stored."""
    each = [one._replace(gpus=gpus) for one, gpus in Counter(map(_summary, verdicts)).items()]
    return json.dumps([each, _addon_faults(verdicts), sorted(gpus_listed_alone)])


def _summary(verdict: Verdict) -> VerdictSummary:
    worst = Finding() if verdict.status == "ok" else verdict.findings[0]
    return VerdictSummary(
        verdict.framework,
        verdict.version,
        verdict.cuda_version,
        verdict.cudnn_version,
        verdict.gpu,
        verdict.compute_capability,
        verdict.status,
        worst.cause,
        worst.summary,
    )


def _addon_faults(verdicts: Sequence[Verdict]) -> list[AddonFault]:
    faults = [
        AddonFault(verdict.framework, finding.distribution, finding.status, finding.cause)
        for verdict in verdicts
        for finding in verdict.findings
        if addon_of(finding, verdict) and finding.status not in ("ok", "cpu-only")
    ]
    faults.sort(key=lambda fault: rank(fault.status))
    return list({fault[:2]: fault for fault in reversed(faults)}.values())
