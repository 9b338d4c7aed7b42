"""Where a job can run now: GPUs that are idle, have room, and would run its packages."""

import heapq
import time
from collections import defaultdict
from functools import cache, partial
from typing import NamedTuple

from gpufleet_compat.described.text.package_lines import PackageLines
from gpufleet_compat.host_gpu import id_of
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_compat.what_if.job import Job
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import listing
from gpufleet_server.fleet.cache import MISSED_HEARTBEATS, Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.gpu_use import Use
from gpufleet_server.fleet.host import Card, HostView
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.verdict_cache.cache import CachedVerdicts

DEFAULT_LIMIT = 20


class _Outcome(NamedTuple):
    """Of the job on one GPU of hosts that are alike."""

    verdict: Verdict
    # Empty if it would run.
    cause: str
    rank: int


class _Found(NamedTuple):
    host: HostView
    card: Card
    use: Use
    outcome: _Outcome


def find(fleet: Fleet, request: pb.FindRequest) -> pb.FindReply:
    job = Job(PackageLines.of(request), request.python)
    wanted = Filter(request.selection).refusing("find", "owners", "statuses", "software")
    search = _Search(fleet, job, wanted, request)
    for host in paced(fleet.select(wanted)):
        search.look_at(host)
    left_out, failing = search.left_out, search.failing
    best = heapq.nsmallest(request.limit or DEFAULT_LIMIT, search.found, key=_best_first)
    return pb.FindReply(
        gpus=(_vacancy(found, job) for found in best),
        total=len(search.found),
        left_out={why: count for why, count in left_out.items() if count},
        judged=job.releases,
        example=failing.get(max(failing, key=left_out.__getitem__, default="")),
        not_judged=job.not_judged,
        assumed=job.assumed,
        doubts=job.doubts,
        most_memory_bytes=search.most_memory_bytes,
    )


class _Search:
    def __init__(self, fleet: Fleet, job: Job, wanted: Filter, request: pb.FindRequest) -> None:
        self._fleet, self._wanted = fleet, wanted
        self._free_bytes, self._count = request.free_bytes, request.count
        self._outcomes_on = cache(partial(_outcomes, job))
        with fleet.database.reading() as connection:
            self._faults = listing.card_faults(connection)
        self.found: list[_Found] = []
        self.left_out: defaultdict[str, int] = defaultdict(int)
        # A verdict for each cause.
        self.failing: dict[str, Verdict] = {}
        self.most_memory_bytes = 0

    def look_at(self, host: HostView) -> None:
        """Count each GPU under the most lasting reason against it, or else as found."""
        row, uses, left_out = host.entry.row, host.entry.uses, self.left_out
        is_up, faults = self._is_up(row), self._faults.get(row.id, ())
        outcomes, found = self._outcomes_on(host.verdicts.bare.stack), []
        cards = [card for card in host.cards if self._wanted.gpu(card.name, card.capability)]
        for card in cards:
            self.most_memory_bytes = max(self.most_memory_bytes, card.memory_bytes)
            if 0 < card.memory_bytes < self._free_bytes:
                left_out["too-little-memory"] += 1
            elif len(cards) < self._count:
                left_out["too-few-on-host"] += 1
            elif not is_up:
                left_out["offline"] += 1
            elif fault := next((f for f in faults if f.gpu_id in ("", card.gpu_id)), None):
                left_out[fault.cause] += 1
            elif not (outcome := outcomes.get(card.gpu_id)):
                left_out["no-gpu"] += 1
            elif outcome.cause:
                if outcome.verdict.status not in WORKING:
                    self.failing.setdefault(outcome.cause, outcome.verdict)
                left_out[outcome.cause] += 1
            elif not (use := uses.get(card.uuid)):
                left_out["no-reading"] += 1
            elif use.is_busy:
                left_out["busy"] += 1
            elif self._free_bytes and not card.memory_bytes:
                left_out["no-reading"] += 1
            elif max(card.memory_bytes - use.memory_bytes, 0) < self._free_bytes:
                left_out["too-little-memory"] += 1
            else:
                found.append(_Found(host, card, use, outcome))
        if len(found) >= self._count:
            self.found += found
        else:
            left_out["too-few-on-host"] += len(found)

    def _is_up(self, row: HostRow) -> bool:
        """Sooner than it counts as silent, its readings are too old to send anyone there."""
        allowed = MISSED_HEARTBEATS * (row.heartbeat_interval or self._fleet.silent_after)
        is_recent: bool = time.time() - row.last_seen <= max(allowed, 30)
        return is_recent and self._fleet.presence(row) == "online"


def _outcomes(job: Job, bare: CachedVerdicts) -> dict[str, _Outcome]:
    snapshot = bare.snapshot()
    # No program can have the whole of a card that MIG has split.
    split = {id_of(gpu) for gpu in snapshot.gpus if gpu.mig_enabled}
    return {
        gpu_id: _Outcome(verdict, _cause(verdict, gpu_id in split), rank(verdict.status))
        for gpu_id, verdict in job.verdicts_on(snapshot).items()
    }


def _cause(verdict: Verdict, is_split: bool) -> str:
    if verdict.status in WORKING:
        return "mig" if is_split else ""
    return "undetermined" if verdict.status == "unknown" else verdict.findings[0].cause


def _best_first(one: _Found) -> tuple[int, int]:
    return -one.outcome.rank, one.use.memory_bytes - one.card.memory_bytes


def _vacancy(found: _Found, job: Job) -> pb.Vacancy:
    host, card, use, outcome = found
    verdict = job.with_gaps(outcome.verdict)
    return pb.Vacancy(
        host=host.label,
        gpu=card.name,
        uuid=card.uuid,
        compute_capability=card.capability,
        driver_version=host.driver_version,
        free_bytes=max(card.memory_bytes - use.memory_bytes, 0),
        memory_bytes=card.memory_bytes,
        asleep=use.is_asleep,
        status=verdict.status,
        findings=verdict.findings,
    )
