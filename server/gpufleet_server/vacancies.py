"""Where a job can run now: GPUs that are idle, have room, and would run its packages."""

import time
from collections import Counter
from functools import cache

from gpufleet_compat.vocabulary import WORKING, rank
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import queries
from gpufleet_server.alerts.kinds import GPU_FAULT
from gpufleet_server.fleet import MISSED_HEARTBEATS, Fleet
from gpufleet_server.job import Job
from gpufleet_server.member import Card, Member
from gpufleet_server.pacing import paced
from gpufleet_server.selection import Filter

# A desktop keeps a GPU a few per cent busy.
MAX_IDLE_RATIO = 0.1
DEFAULT_LIMIT = 20

_Found = tuple[Member, Card, GpuReading, int, Verdict]


def find(fleet: Fleet, request: pb.FindRequest) -> pb.FindReply:
    job, wanted = Job(request.packages, request.python), Filter(request.selection)
    verdicts_on = cache(job.verdicts_on)
    failing: dict[str, Verdict] = {}
    members = fleet.select(wanted)
    with fleet.database.reading() as connection:
        faults = queries.pending_by_host(connection, GPU_FAULT)
    found: list[_Found] = []
    left_out: Counter[str] = Counter()
    for member in paced(members):
        readings = {one.uuid: one for one in member.readings()} if _is_up(fleet, member) else None
        for card in member.cards:
            if not wanted.gpu(card.name, card.capability):
                continue
            reading = (readings or {}).get(card.uuid)
            verdict = verdicts_on(member.outline.platform).get(card.gpu_id)
            if readings is None:
                left_out["offline"] += 1
            elif verdict is None:
                left_out["no-gpu"] += 1
            elif verdict.status not in WORKING:
                failing.setdefault(cause := verdict.findings[0].cause, verdict)
                left_out[cause] += 1
            elif any(card.gpu_id in key[0] for key in faults.get(member.row.id, ())):
                left_out["hardware-fault"] += 1
            elif reading is None or not _tells_use(reading):
                left_out["no-reading"] += 1
            elif reading.compute_processes or reading.utilisation_ratio > MAX_IDLE_RATIO:
                left_out["busy"] += 1
            elif (free := card.memory_bytes - reading.memory_used_bytes) < request.free_bytes:
                left_out["too-little-memory"] += 1
            else:
                found.append((member, card, reading, free, verdict))
    on_host = Counter(member for member, *_ in found)
    enough = [one for one in found if on_host[one[0]] >= request.count]
    left_out["too-few-on-host"] = len(found) - len(enough)
    enough.sort(key=lambda one: (-rank(one[4].status), -one[3]))
    shown = enough[: request.limit or DEFAULT_LIMIT]
    commonest = max(failing, key=left_out.__getitem__, default="")
    return pb.FindReply(
        gpus=[_vacancy(*one) for one in shown],
        total=len(enough),
        left_out=+left_out,
        judged=job.releases,
        example=failing.get(commonest),
    )


def _is_up(fleet: Fleet, member: Member) -> bool:
    """Sooner than it counts as silent, its readings are too old to send anyone there."""
    row = member.row
    allowed = MISSED_HEARTBEATS * (row.heartbeat_interval or fleet.silent_after)
    return fleet.presence(row) == "online" and time.time() - row.last_seen <= max(allowed, 30)


def _tells_use(reading: GpuReading) -> bool:
    load_is_known = reading.HasField("utilisation_ratio") or reading.HasField("compute_processes")
    return reading.asleep or (load_is_known and reading.HasField("memory_used_bytes"))


def _vacancy(
    member: Member, card: Card, reading: GpuReading, free: int, verdict: Verdict
) -> pb.Vacancy:
    return pb.Vacancy(
        host=member.row.label,
        gpu=card.name,
        uuid=card.uuid,
        compute_capability=card.capability,
        driver_version=member.driver_version,
        free_bytes=max(free, 0),
        memory_bytes=card.memory_bytes,
        asleep=reading.asleep,
        status=verdict.status,
        findings=verdict.findings,
    )
