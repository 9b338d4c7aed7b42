"""Keeps the latest Snapshot, re-reading only what has changed and settled."""

import time
from collections.abc import Callable

from gpufleet_agent.daemon.debounce import Debouncer
from gpufleet_agent.daemon.jobs import JobTracker
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_agent.environments.installer_logs import apt_transactions
from gpufleet_agent.hardware.container_runtime import read_container_runtime
from gpufleet_agent.hardware.gpus import Hardware
from gpufleet_agent.hardware.next_boot import read_next_boot
from gpufleet_agent.hardware.poller import GpuPoller
from gpufleet_agent.scanning.scanner import SYSTEM, Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.snapshot import host_snapshot
from gpufleet_agent.system import files
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.facts_pb2 import Driver, NextBoot
from gpufleet_proto.scan_pb2 import AgentMemory

MAX_WAIT_AT_START_SECONDS = 60
_HARDWARE = "the driver, the kernels and the container runtime"


class Observer:
    def __init__(self, scope: Scope, memory: AgentMemory, keep_alive: Callable[[], None]) -> None:
        self._scope = scope
        self._memory = memory
        self._scanner = Scanner(scope, memory, lambda _subject: keep_alive())
        self._debouncer = Debouncer()
        self._gpus = GpuPoller(scope.host_root)
        self._jobs = JobTracker()
        self._wait_for_installers()
        self._next_boot: NextBoot | None = None
        self._hardware_fingerprints: dict[str, str] = {}
        self._hardware_changed = False
        self._hardware = self._read_hardware()
        self._readings_are_fresh = True
        self._scanner.scan()
        self.latest = self._take_snapshot()

    @property
    def is_settling(self) -> bool:
        return self._debouncer.is_settling

    def poll_for_changes(self, *, in_full: bool = False) -> None:
        scanner = self._scanner
        fingerprints = {**scanner.fingerprints, _HARDWARE: self._hardware_fingerprints}
        wanted = scanner.wanted | {_HARDWARE} if self._hardware_changed else scanner.wanted
        if subjects := self._debouncer.settled(
            fingerprints, scanner.owners, wanted, in_full=in_full
        ):
            # A driver's upgrade shows in both, but not always at the same moment.
            if subjects & {_HARDWARE, SYSTEM}:
                self._hardware = self._read_hardware()
                subjects.add(SYSTEM)
            scanner.read(subjects & scanner.owners.keys())
            self._update_latest()

    def rediscover(self) -> None:
        self._scanner.discover()
        self._scanner.wanted |= self._debouncer.poller.unseen & self._scanner.owners.keys()
        self._update_latest()

    def heartbeat(self) -> HeartbeatRequest:
        now = self._hardware if self._readings_are_fresh else self._gpus.read(self._memory.gpus)
        self._readings_are_fresh = False
        # Not reported yet: an installer may be at work, or NVML may have been slow just once.
        last = self._hardware
        self._hardware_changed = (now.gpus, now.driver) != (last.gpus, last.driver)
        activity = self._scanner.note_running()
        jobs = self._jobs.jobs(self._scanner.running, *self._gpus.process_ids())
        return HeartbeatRequest(readings=now.readings, activity=activity, jobs=jobs)

    def _wait_for_installers(self) -> None:
        owners = self._scanner.owners
        deadline = time.monotonic() + MAX_WAIT_AT_START_SECONDS
        while self._memory.digest and time.monotonic() < deadline:
            installers = self._debouncer.installers()
            if not any(
                installer.may_change(subject if subject != SYSTEM else None, uid)
                for installer in installers
                for subject, uid in owners.items()
            ):
                return
            time.sleep(1)

    def _read_hardware(self) -> Hardware:
        root = self._scope.host_root
        hardware = self._gpus.read(self._memory.gpus)
        if hardware.driver.nvml == Driver.ANSWERED:
            del self._memory.gpus[:]
            self._memory.gpus.extend(gpu for gpu in hardware.gpus if gpu.uuid)
        with files.recording() as fingerprints:
            self._next_boot = read_next_boot(root) if hardware.gpus else None
            self._runtime = read_container_runtime(root)
        self._hardware_fingerprints = dict(hardware.fingerprints)
        for path, fingerprint in fingerprints.items():
            # The kernel makes up the times of its own files, so they do not show changes.
            if not path.startswith(("/proc/", "/sys/")):
                self._hardware_fingerprints[path] = fingerprint
        self._hardware_changed = False
        return hardware

    def _update_latest(self) -> None:
        current = self._take_snapshot()
        if current.digest != self.latest.digest:
            self.latest = current

    def _take_snapshot(self) -> TimedSnapshot:
        since = self._memory.reported_at
        transactions = [run for run in self._scanner.transactions.values() if run.time >= since]
        transactions += apt_transactions(self._scope.host_root, since)
        snapshot = host_snapshot(self._scope, self._hardware, self._next_boot, self._runtime)
        packed = self._scanner.fill_packed(snapshot)
        return TimedSnapshot(snapshot, transactions if since else [], packed)
