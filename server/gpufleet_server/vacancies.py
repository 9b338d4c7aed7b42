"""Where a job can run now: GPUs that are idle, have room, and would run its packages."""

import time
from collections import Counter
from collections.abc import Callable
from functools import cache

from gpufleet_compat.described.description import version_of
from gpufleet_compat.described.environment import install
from gpufleet_compat.described.files import READ
from gpufleet_compat.described.packages import parse_packages
from gpufleet_compat.described.resolve import Resolver
from gpufleet_compat.judge import judge
from gpufleet_compat.machine import Machine
from gpufleet_compat.vocabulary import WORKING, rank
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, GpuReading, Site
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import queries
from gpufleet_server.alerts.kinds import GPU_FAULT
from gpufleet_server.fleet import MISSED_HEARTBEATS, Fleet
from gpufleet_server.member import Card, Member
from gpufleet_server.selection import Filter
from gpufleet_server.stacks.outline import Platform

# A desktop keeps a GPU a few per cent busy.
MAX_IDLE_RATIO = 0.1
DEFAULT_LIMIT = 20

_Found = tuple[Member, Card, GpuReading, int, Verdict]


def find(fleet: Fleet, request: pb.FindRequest) -> pb.FindReply:
    verdicts_on, wanted = _judging(request), Filter(request.selection)
    members = fleet.select(request.selection)
    with fleet.database.reading() as connection:
        faults = queries.pending_by_host(connection, GPU_FAULT)
    found: list[_Found] = []
    left_out: Counter[str] = Counter()
    for member in members:
        readings = {one.uuid: one for one in member.readings()} if _is_up(fleet, member) else None
        for card in member.cards:
            if not wanted.gpu(card.name, card.capability):
                continue
            reading = (readings or {}).get(card.uuid)
            verdict = verdicts_on(member.outline.platform).get(card.gpu_id)
            if readings is None:
                left_out["offline"] += 1
            elif verdict is None or verdict.status not in WORKING:
                left_out[verdict.findings[0].cause if verdict else "no-gpu"] += 1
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
    return pb.FindReply(
        gpus=[_vacancy(*one) for one in shown], total=len(enough), left_out=+left_out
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


def _judging(request: pb.FindRequest) -> Callable[[Platform], dict[str, Verdict]]:
    """The worst verdict on each GPU, were the packages installed in a new environment there."""
    python = version_of("python", request.python) if request.python else None

    @cache
    def environment_on(os: str) -> Environment:
        wanted = {one.name: one for one in parse_packages(list(request.packages), os, python)}
        environment = Environment(path="/new", kind="venv", probe=READ, python_version=python)
        site = environment.sites.add(path="/new/site-packages", role=Site.OWN)
        install(environment, site, Resolver(wanted, os, python).choices(), wanted, os)
        return environment

    if request.packages:
        wanted = {one.name: one for one in parse_packages(list(request.packages), "linux", python)}
        choices = Resolver(wanted, "linux", python).choices()
        if not choices:
            raise InputError("None of those packages is TensorFlow, PyTorch or JAX. Name one.")
        for choice in (one for one in choices if not one.row):
            raise InputError(f"{choice.doubt}, so where it runs cannot be told.")

    @cache
    def verdicts_on(platform: Platform) -> dict[str, Verdict]:
        snapshot = platform.snapshot()
        if request.packages:
            snapshot.environments.append(environment_on(Machine(snapshot, None).os))
        best_first = sorted(judge(snapshot), key=lambda one: -rank(one.status))
        return {verdict.gpu_id: verdict for verdict in best_first}

    return verdicts_on
