"""Groups the running Pythons into jobs, and follows those between heartbeats.

A job's processes never end at the same moment. So a process stays in its job whatever becomes of
those that started it, and no other job gets the time for which it was busy there.
"""

import math
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil

from gpufleet_agent.system import accounts, processes
from gpufleet_agent.system.processes.base import PythonProcess, frameworks_in
from gpufleet_proto.agent_pb2 import RunningJob

MAX_JOBS = 64
BUSY_CORES = 0.5
# A job that waits this long, as for a checkpoint, still counts as busy all along.
MAX_PAUSE_SECONDS = 120
# Listing a process's libraries takes milliseconds, and it rarely loads a second framework.
_RELIST_SECONDS = 300
# Linux gives the time of boot, and so of a process's start, only to the second.
_START_ERROR_SECONDS = 1
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS")


class _Followed:
    def __init__(self, python: PythonProcess, environment: str) -> None:
        self.python, self.environment = python, environment
        self.process = psutil.Process(python.pid)
        self.started = time.monotonic() - max(time.time() - self.process.create_time(), 0)
        self.parent: _Followed | None = None
        self.job: _Job | None = None
        self.busy_since: float | None = None
        self._busy_until = self._sampled_at = self.started
        self._cpu_seconds = 0.0
        self._frameworks: set[str] = set()
        self._listed_at = 0.0

    @property
    def busy_seconds(self) -> float:
        is_busy = self.busy_since is not None and self._busy_until == self._sampled_at
        return self._busy_until - (self.busy_since or 0) if is_busy else 0

    def is_alive(self) -> bool:
        """Return False once it has ended, even if it is a zombie or another has its id."""
        with suppress(OSError, psutil.Error):
            # Windows has no zombies, and lists every process to tell the status of one.
            is_zombie = sys.platform != "win32" and self.process.status() == psutil.STATUS_ZOMBIE
            return self.process.is_running() and not is_zombie
        return False

    def sample(self) -> None:
        now, cpu_seconds = time.monotonic(), sum(self.process.cpu_times()[:2])
        is_busy = cpu_seconds - self._cpu_seconds > BUSY_CORES * (now - self._sampled_at)
        # A data loader would use the CPU whatever the environment could do.
        if is_busy and not processes.is_data_loader(self.python.pid):
            if self.busy_since is None or self._sampled_at - self._busy_until > MAX_PAUSE_SECONDS:
                self.busy_since = self._sampled_at
            self._busy_until = now
        self._sampled_at, self._cpu_seconds = now, cpu_seconds

    def frameworks(self) -> set[str]:
        pause = _RELIST_SECONDS if self._frameworks else 0
        if self._sampled_at > self._listed_at + pause:
            self._listed_at = self._sampled_at
            with suppress(OSError):
                self._frameworks |= frameworks_in(processes.loaded_files(self.python.pid))
        return self._frameworks


@dataclass(eq=False)
class _Job:
    main: _Followed
    # When it last held a GPU or lost its main process. Only later work counts as on the CPU.
    counts_from: float = -math.inf


class JobTracker:
    def __init__(self) -> None:
        self._followed: dict[int, _Followed] = {}
        # By the process id that each was reported under.
        self._reported: dict[int, _Job] = {}

    def jobs(
        self, running: Iterable[tuple[PythonProcess, str]], on_gpus: Collection[int], are_all: bool
    ) -> list[RunningJob]:
        """Return the jobs among these Pythons, each of which comes with its environment.

        `on_gpus` has the processes that NVML lists. `are_all` says that every card answered.
        """
        self._sample(running)
        # A job stays listed until its main process ends, even if it goes idle.
        members = {job: [job.main] for job in self._reported.values() if self._has(job.main)}
        for followed in sorted(self._followed.values(), key=lambda followed: followed.started):
            if followed.busy_seconds and followed.frameworks():
                members.setdefault(self._join(followed), []).append(followed)
        # Each user's oldest first, so that no one's many jobs push out another's.
        by_user: dict[int, list[_Job]] = {}
        for job in sorted(members, key=lambda job: job.main.started):
            # One whose id was another job's a moment ago waits, so the server sees that one end.
            if self._reported.get(job.main.python.pid, job) is job:
                by_user.setdefault(job.main.python.uid, []).append(job)
        turns = {job: turn for own in by_user.values() for turn, job in enumerate(own)}
        listed = sorted(turns, key=turns.__getitem__)[:MAX_JOBS]
        self._reported = {job.main.python.pid: job for job in listed}
        return [self._describe(job, members[job], on_gpus, are_all) for job in listed]

    def _has(self, followed: _Followed) -> bool:
        return self._followed.get(followed.python.pid) is followed

    def _sample(self, running: Iterable[tuple[PythonProcess, str]]) -> None:
        before, self._followed = self._followed, {}
        for python, environment in running:
            with suppress(OSError, psutil.Error):
                followed = before.get(python.pid)
                if not (followed and followed.environment == environment and followed.is_alive()):
                    followed = _Followed(python, environment)
                    if not followed.is_alive():
                        continue
                followed.python = python
                followed.sample()
                self._followed[python.pid] = followed
        for followed in self._followed.values():
            self._find_parent(followed)

    def _find_parent(self, followed: _Followed) -> None:
        """Link it to the nearest of the Pythons that started it that still runs."""
        for ancestor in list(_lineage(followed))[1:]:
            if self._has(ancestor):
                followed.parent = ancestor
                return
            if ancestor.environment == followed.environment:
                followed.job = followed.job or ancestor.job
        parent = followed.parent = self._followed.get(followed.python.parent)
        # Windows goes on naming a parent that has ended, whose id may be another's by now.
        if parent and parent.started > followed.started + _START_ERROR_SECONDS:
            followed.parent = None

    def _join(self, followed: _Followed) -> _Job:
        """Return a busy process's job. Workers and ranks count towards their main process."""
        same = [p for p in _lineage(followed) if p.environment == followed.environment]
        job = next((process.job for process in same if process.job), None)
        if not job:
            main = next(process for process in reversed(same) if process.frameworks())
            job = main.job = _Job(main)
        elif not self._has(job.main):
            job.main, job.counts_from = followed, time.monotonic()
        followed.job = job
        return job

    def _describe(
        self, job: _Job, members: list[_Followed], on_gpus: Collection[int], are_all: bool
    ) -> RunningJob:
        main, now = job.main, time.monotonic()
        busiest = max(members, key=lambda member: member.busy_seconds)
        family = [p for p in self._followed.values() if any(a.job is job for a in _lineage(p))]
        pids = [process.python.pid for process in (*_lineage(main), *family)]
        holds_gpu = not set(pids).isdisjoint(on_gpus)
        # After a driver upgrade NVML fails, while the jobs from before it keep their GPUs.
        if not (holds_gpu or are_all):
            holds_gpu = any(map(processes.has_gpu_mapped, pids))
        busy_seconds = busiest.busy_seconds
        if holds_gpu:
            job.counts_from = now
        else:
            busy_seconds = min(busy_seconds, now - job.counts_from)
        variables = busiest.python.source.variables
        return RunningJob(
            process_id=main.python.pid,
            environment=main.environment,
            user=accounts.account_of(main.python.uid).name,
            frameworks=sorted(set().union(*(member.frameworks() for member in members))),
            age_seconds=now - main.started,
            busy_seconds=busy_seconds,
            holds_gpu=holds_gpu,
            variables={name: variables[name][:200] for name in _VARIABLES if name in variables},
        )


def _lineage(followed: _Followed) -> Iterator[_Followed]:
    """Yield a process, and then the Pythons that started it."""
    seen = set()
    current: _Followed | None = followed
    while current and current not in seen and current.python.uid == followed.python.uid:
        seen.add(current)
        yield current
        current = current.parent
