"""Judging a described stack in one call."""

from gpufleet_compat.described.description import describe
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.verdicts import judge_description
from gpufleet_proto.verdicts_pb2 import Verdict


def verdict_on(*packages: str, conda: tuple[str, ...] = (), **keys: object) -> Verdict:
    lines = PackageLines(conda_packages=list(conda))
    (verdict,) = judge_description(describe([{"packages": list(packages)}, keys], lines))
    return verdict


def outcome(verdict: Verdict) -> str:
    """Return the status and its causes, such as "broken cuda-missing"."""
    return " ".join([verdict.status, *dict.fromkeys(f.cause for f in verdict.findings)])
