"""Follows the running Pythons between heartbeats: which are busy, and which hold a GPU."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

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
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS")


class _Followed:
    def __init__(self, python: PythonProcess, environment: str) -> None:
        self.python, self.environment = python, environment
        self.process = psutil.Process(python.pid)
        self.started = time.monotonic() - max(time.time() - self.process.create_time(), 0)
        self.busy_since: float | None = None
        self._busy_until = self._sampled_at = self.started
        self._cpu_seconds = 0.0
        self._frameworks: set[str] = set()
        self._listed_at = 0.0

    @property
    def busy_seconds(self) -> float:
        is_busy = self.busy_since is not None and self._busy_until == self._sampled_at
        return self._busy_until - (self.busy_since or 0) if is_busy else 0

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


class JobTracker:
    def __init__(self) -> None:
        self._followed: dict[int, _Followed] = {}
        self._reported: set[_Followed] = set()

    def jobs(
        self, running: Iterable[tuple[PythonProcess, str]], on_gpus: Collection[int], are_all: bool
    ) -> list[RunningJob]:
        """Return the jobs among these Pythons, each of which comes with its environment.

        `on_gpus` has the processes that NVML lists. `are_all` says that every card answered.
        """
        self._sample(running)
        # A job stays listed until it ends, even if it goes idle.
        members = {root: [root] for root in self._followed.values() if root in self._reported}
        for followed in self._followed.values():
            if followed.busy_seconds and followed.frameworks():
                members.setdefault(self._root(followed), []).append(followed)
        # Each user's oldest first, so that no one's many jobs push out another's.
        by_user: dict[int, list[_Followed]] = {}
        for root in sorted(members, key=lambda root: root.started):
            by_user.setdefault(root.python.uid, []).append(root)
        roots = sorted(members, key=lambda root: by_user[root.python.uid].index(root))[:MAX_JOBS]
        self._reported = set(roots)
        return [self._job(root, members[root], on_gpus, are_all) for root in roots]

    def _sample(self, running: Iterable[tuple[PythonProcess, str]]) -> None:
        before, self._followed = self._followed, {}
        for python, environment in running:
            with suppress(OSError, psutil.Error):
                followed = before.get(python.pid)
                if not (followed and followed.process.is_running()):
                    followed = _Followed(python, environment)
                followed.python = python
                followed.sample()
                self._followed[python.pid] = followed

    def _lineage(self, followed: _Followed) -> Iterator[_Followed]:
        """Yield a process, and then the Pythons that started it."""
        seen = set()
        current: _Followed | None = followed
        while current and current not in seen and current.python.uid == followed.python.uid:
            seen.add(current)
            yield current
            current = self._followed.get(current.python.parent)

    def _root(self, followed: _Followed) -> _Followed:
        """Return the main process of the job. Workers and ranks count towards it."""
        same = [p for p in self._lineage(followed) if p.environment == followed.environment]
        return next(process for process in reversed(same) if process.frameworks())

    def _job(
        self, root: _Followed, members: list[_Followed], on_gpus: Collection[int], are_all: bool
    ) -> RunningJob:
        busiest = max(members, key=lambda member: member.busy_seconds)
        family = [p for p in self._followed.values() if root in self._lineage(p)]
        pids = [process.python.pid for process in (*self._lineage(root), *family)]
        holds_gpu = not set(pids).isdisjoint(on_gpus)
        # After a driver upgrade NVML fails, while the jobs from before it keep their GPUs.
        if not (holds_gpu or are_all):
            holds_gpu = any(map(processes.has_gpu_mapped, pids))
        variables = busiest.python.source.variables
        return RunningJob(
            process_id=root.python.pid,
            environment=root.environment,
            user=accounts.account_of(root.python.uid).name,
            frameworks=sorted(set().union(*(member.frameworks() for member in members))),
            age_seconds=time.monotonic() - root.started,
            busy_seconds=busiest.busy_seconds,
            holds_gpu=holds_gpu,
            variables={name: variables[name][:200] for name in _VARIABLES if name in variables},
        )
