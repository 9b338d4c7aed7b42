"""The work on one stack, which may run in a worker process. It imports little, to start quickly."""

import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.cache_key import NormalisedEnvironment, NormalisedHost
from gpufleet_compat.judge.snapshot import gpus_listed_alone, judge_environment, judge_host
from gpufleet_compat.what_if.driver_intervals import driver_intervals, judge_with_intervals
from gpufleet_proto.driver_intervals_pb2 import DriverIntervals
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.verdict_cache_pb2 import SerialisedVerdicts
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.verdict_cache import summaries

T = TypeVar("T")


class Facts(NamedTuple):
    """A stack's facts, serialised and not yet normalised."""

    host: bytes
    # None for the host alone.
    environment: bytes | None


def judge_stack(job: tuple[Facts, bool]) -> tuple[str, bytes, bytes | None]:
    """Return a stack's summaries, its verdicts and, if the job says so, its driver intervals."""
    facts, with_intervals = job
    host, on_gpus = _host(facts.host)
    environment, verdicts, intervals = _environment(facts), on_gpus, None
    if environment and with_intervals:
        verdicts, made = judge_with_intervals(environment.host_facts, environment.facts)
        intervals = _compressed(made)
    elif environment:
        verdicts = judge_environment(environment.host_facts, environment.facts)
    elif with_intervals:
        intervals = intervals_of(host.facts)
    text = summaries.text_of(verdicts, gpus_listed_alone(on_gpus, verdicts if environment else []))
    body = SerialisedVerdicts(verdicts=[verdict.SerializeToString() for verdict in verdicts])
    return text, zlib.compress(body.SerializeToString(), 1), intervals


def intervals_of(stack: Snapshot) -> bytes:
    return _compressed(driver_intervals(JudgedSnapshot(stack)))


def _compressed(intervals: DriverIntervals) -> bytes:
    return zlib.compress(intervals.SerializeToString(deterministic=True), 1)


def serialised_verdicts(compressed: bytes) -> list[bytes]:
    return list(SerialisedVerdicts.FromString(zlib.decompress(compressed)).verdicts)


def call_on_snapshot(function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    facts, *others = arguments
    return function(snapshot_of(facts), *others)


def snapshot_of(facts: Facts) -> Snapshot:
    """Return the normalised host with the one environment."""
    environment = _environment(facts)
    return environment.snapshot() if environment else Snapshot.FromString(_host(facts.host)[0].key)


def _environment(facts: Facts) -> NormalisedEnvironment | None:
    if facts.environment is None:
        return None
    return NormalisedEnvironment(Environment.FromString(facts.environment), _host(facts.host)[0])


# A host's stacks come one after another.
@lru_cache(maxsize=4)
def _host(serialised: bytes) -> tuple[NormalisedHost, list[Verdict]]:
    host = NormalisedHost(Snapshot.FromString(serialised))
    return host, judge_host(host.facts)
