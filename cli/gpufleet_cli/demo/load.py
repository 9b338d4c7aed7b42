"""The jobs on the demo lab's GPUs, and the readings that they give."""

import math
import random
import time
from dataclasses import dataclass

from gpufleet_cli.demo import gpus, roles
from gpufleet_compat.host_gpu import host_gpus
from gpufleet_compat.judge.stack import host_findings
from gpufleet_proto.facts_pb2 import Activity, Environment, Gpu, GpuReading, Snapshot

_JOB_SECONDS = 600
_MIB = 1 << 20
# NVML's reasons for throttling.
_IDLE, _POWER_CAP, _THERMAL = 0x1, 0x4, 0x20
_ALWAYS_BUSY = {
    roles.name_of(role) for role in (roles.RUNS_HOT, roles.FAILING_MEMORY, roles.NARROW_SLOT)
}
_ALWAYS_IDLE = {roles.name_of(role) for role in (roles.HARMLESS_UPGRADE, roles.LAPTOP)}


@dataclass(frozen=True)
class _Job:
    environment: Environment
    load: float
    memory_bytes: int


def readings(snapshot: Snapshot) -> list[GpuReading]:
    """Return the GPUs' current readings. Each is busy or idle for some minutes at a time."""
    now = time.time()
    return [_reading(snapshot, gpu, now) for gpu in _working_gpus(snapshot)]


def activity(snapshot: Snapshot) -> list[Activity]:
    now = time.time()
    jobs = (job for gpu in _working_gpus(snapshot) for job in _jobs(snapshot, gpu, now))
    owners = {job.environment.path: job.environment.owner for job in jobs}
    return [
        Activity(environment=path, owner=owner, last_running=int(now))
        for path, owner in owners.items()
    ]


def _working_gpus(snapshot: Snapshot) -> list[Gpu]:
    """Return the GPUs that give readings. One that its driver has dropped gives none."""
    return [
        host_gpu.gpu
        for host_gpu in host_gpus(snapshot)
        if host_gpu.gpu
        and not any(finding.status == "broken" for finding in host_findings(host_gpu))
    ]


def _jobs(snapshot: Snapshot, gpu: Gpu, now: float) -> list[_Job]:
    # Each GPU has its own offset, so that the lab's jobs do not all end at once.
    offset = random.Random(gpu.uuid).uniform(0, _JOB_SECONDS)
    rng = random.Random(f"{gpu.uuid} {(now + offset) // _JOB_SECONDS}")
    usable = [
        environment
        for environment in snapshot.environments
        if any(build.uses_cuda for site in environment.sites for build in site.builds)
    ]
    name = snapshot.host.name
    count = rng.choice([1, 2] if name in _ALWAYS_BUSY else [0, 0, 1, 1, 2])
    running = [] if name in _ALWAYS_IDLE else rng.sample(usable, min(count, len(usable)))
    jitter = 0.03 * math.sin((now + offset) / 11) + 0.02 * math.sin((now + offset) / 47)
    return [
        _Job(
            environment,
            (rng.choice([0.6, 0.8, 0.93, 0.95]) + jitter) / len(running),
            int(gpu.memory_bytes * rng.uniform(0.45, 0.92) / len(running)) // _MIB * _MIB,
        )
        for environment in running
    ]


def _reading(snapshot: Snapshot, gpu: Gpu, now: float) -> GpuReading:
    card = gpus.BY_NAME.get(gpu.name, gpus.COMMON[1])
    jobs = _jobs(snapshot, gpu, now)
    if card.is_mobile and not jobs:
        return GpuReading(uuid=gpu.uuid, asleep=True)
    load, is_busy = round(sum(job.load for job in jobs), 2), bool(jobs)
    resting_watts, limit = card.watts
    lanes = 8 if card.is_mobile else 16
    reading = GpuReading(
        uuid=gpu.uuid,
        utilisation_ratio=load,
        memory_used_bytes=sum(job.memory_bytes for job in jobs) + 280 * _MIB,
        temperature_celsius=round(random.Random(gpu.uuid).uniform(30, 38) + 42 * load),
        power_watts=round(resting_watts + (limit - resting_watts) * min(load / 0.95, 1), 1),
        power_limit_watts=None if card.is_mobile else limit,
        fan_ratio=None if card.is_passive or card.is_mobile else round(0.3 + 0.48 * load, 2),
        graphics_clock_mhz=card.graphics_mhz[is_busy],
        memory_clock_mhz=card.memory_mhz[is_busy],
        throttle_reasons=_POWER_CAP if load >= 0.95 else 0 if is_busy else _IDLE,
        # At rest a link drops to the first generation, to save power.
        pcie_generation=card.pcie_generation if is_busy or card.is_passive else 1,
        pcie_max_generation=card.pcie_generation,
        pcie_width=4 if snapshot.host.name == roles.name_of(roles.NARROW_SLOT) else lanes,
        pcie_max_width=lanes,
        compute_processes=len(jobs),
    )
    # Under WDDM, Windows manages the memory, and NVML cannot say who holds it.
    if gpu.driver_model != "wddm":
        for job in jobs:
            reading.memory_bytes_by_user[job.environment.owner] += job.memory_bytes
    if snapshot.host.name == roles.name_of(roles.SLURM_NODE):
        for number, job in enumerate(jobs, 41_000 + 10 * list(snapshot.gpus).index(gpu)):
            reading.slurm_jobs.add(
                id=number, user=job.environment.owner, memory_bytes=job.memory_bytes
            )
    is_first = gpu.uuid == snapshot.gpus[0].uuid
    if card.has_ecc:
        is_failing = is_first and snapshot.host.name == roles.name_of(roles.FAILING_MEMORY)
        reading.corrected_ecc_errors, reading.uncorrected_ecc_errors = 37 if is_failing else 0, 0
    if is_first and snapshot.host.name == roles.name_of(roles.RUNS_HOT):
        reading.throttle_reasons, reading.fan_ratio = _THERMAL, 1
        reading.temperature_celsius = round(85 + 4 * load)
        reading.graphics_clock_mhz = reading.graphics_clock_mhz * 7 // 10
        reading.power_watts = round(reading.power_watts * 0.8, 1)
    return reading
