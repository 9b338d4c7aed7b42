"""What lists and filters need of a stack's verdicts. It is worked out once for all its hosts."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.verdict_cache.cache import CachedVerdicts


class Outcome(NamedTuple):
    """A verdict without its host and environment."""

    framework: str
    version: str
    cuda_version: str
    cudnn_version: str
    gpu: str
    compute_capability: str
    status: str
    cause: str
    summary: str


_known: WeakKeyDictionary[CachedVerdicts, list[Outcome]] = WeakKeyDictionary()


def outcomes_of(stack: CachedVerdicts) -> list[Outcome]:
    """Return one for each framework and model of GPU, or more where such GPUs fare differently."""
    if (found := _known.get(stack)) is None:
        found = list(dict.fromkeys(_outcome(template.filled()) for template in stack.templates))
        _known[stack] = found
    return found


def _outcome(verdict: Verdict) -> Outcome:
    worst = Finding() if verdict.status == "ok" else verdict.findings[0]
    return Outcome(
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
