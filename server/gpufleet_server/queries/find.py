"""Where a job can run now: GPUs that are idle, have room, and would run its packages."""

import heapq
from collections import defaultdict
from functools import cache, partial
from typing import NamedTuple

from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_compat.what_if.job import Job, Outcome, outcomes_on
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.gpu_use import Use
from gpufleet_server.fleet.host import Card, HostView
from gpufleet_server.queries.listings import card_faults
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.verdict_cache.stacks import CachedVerdicts

DEFAULT_LIMIT = 20


class _Candidate(NamedTuple):
    host: HostView
    card: Card
    use: Use
    outcome: Outcome


def find(fleet: Fleet, request: pb.FindRequest) -> pb.FindReply:
    job = Job(PackageLines.of(request), request.python)
    wanted = Filter(request.selection).refusing("find", "owners", "statuses", "software")
    search, hosts = _Search(fleet, wanted, request), fleet.select(wanted)
    # Hosts with the same normalised facts are judged once, and one that is offline not at all.
    stacks = list(dict.fromkeys(host.verdicts.bare.stack for host in hosts if search.is_up(host)))
    packages = pb.FindRequest(**vars(PackageLines.of(request)), python=request.python)
    judged = fleet.verdicts.map(partial(outcomes_on, packages.SerializeToString()), stacks)
    outcomes = dict(zip(paced(stacks, "Judged {} kinds of host"), judged, strict=True))
    for host in paced(hosts):
        search.add_host(host, outcomes)
    left_out, failing = search.left_out, search.failing
    best = heapq.nsmallest(request.limit or DEFAULT_LIMIT, search.candidates, key=_best_first)
    example = failing.get(max(failing, key=left_out.__getitem__, default=""))
    return pb.FindReply(
        gpus=(_vacancy(candidate, job) for candidate in best),
        total=len(search.candidates),
        left_out={reason: count for reason, count in left_out.items() if count},
        judged=job.releases,
        example=example.verdict() if example else None,
        not_judged=job.not_judged,
        assumed=job.assumed,
        doubts=job.doubts,
        most_memory_bytes=search.most_memory_bytes,
    )


class _Search:
    def __init__(self, fleet: Fleet, wanted: Filter, request: pb.FindRequest) -> None:
        self._wanted = wanted
        self._free_bytes, self._count = request.free_bytes, request.count
        # Asked once, so that the answer cannot change during the search.
        self.is_up = cache(lambda host: fleet.has_fresh_readings(host.row))
        self._faults = card_faults(fleet)
        self.candidates: list[_Candidate] = []
        self.left_out: defaultdict[str, int] = defaultdict(int)
        # A verdict for each cause.
        self.failing: dict[str, Outcome] = {}
        self.most_memory_bytes = 0

    def add_host(self, host: HostView, by_stack: dict[CachedVerdicts, dict[str, Outcome]]) -> None:
        """Keep each GPU as a candidate, or count it under the most lasting reason against it."""
        row, uses, left_out = host.entry.row, host.entry.uses, self.left_out
        is_up, faults = self.is_up(host), self._faults.get(row.id, ())
        outcomes, usable = by_stack.get(host.verdicts.bare.stack, {}), []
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
                if outcome.status not in WORKING:
                    self.failing.setdefault(outcome.cause, outcome)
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
                usable.append(_Candidate(host, card, use, outcome))
        if len(usable) >= self._count:
            self.candidates += usable
        else:
            left_out["too-few-on-host"] += len(usable)


def _best_first(candidate: _Candidate) -> tuple[int, int]:
    return -rank(candidate.outcome.status), candidate.use.memory_bytes - candidate.card.memory_bytes


def _vacancy(candidate: _Candidate, job: Job) -> pb.Vacancy:
    host, card, use, outcome = candidate
    verdict = job.with_gaps(outcome.verdict())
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
