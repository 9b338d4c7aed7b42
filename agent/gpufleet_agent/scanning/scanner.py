"""Holds this machine's environments as last read, and the fingerprints that each depends on."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from copy import deepcopy
from itertools import count

from gpufleet_agent.environments.distributions import TOO_SLOW
from gpufleet_agent.locators.walk import first_gaps
from gpufleet_agent.scanning import known_environments, past_jobs, quota
from gpufleet_agent.scanning.fingerprints import Fingerprints
from gpufleet_agent.scanning.hint_resolver import HintResolver
from gpufleet_agent.scanning.image_scanner import CONTAINERS, ImageScanner
from gpufleet_agent.scanning.packed_environments import PackedEnvironment, pack, unpack_into
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.scanning.search_cache import SearchCache
from gpufleet_agent.scanning.worker_client import WorkerClient
from gpufleet_agent.system import accounts, files, mounts, processes
from gpufleet_agent.system.processes.base import PythonProcess
from gpufleet_proto import limits
from gpufleet_proto.facts_pb2 import (
    Activity,
    Gap,
    Probe,
    Snapshot,
    SystemLibraries,
    Transaction,
    VariableSource,
)
from gpufleet_proto.scan_pb2 import AgentMemory, KnownEnvironment, ScanReply, ScanRequest

MAX_GAPS = 100
_NO_ROOM = "the host has more environments than a report holds; narrow the agent with --exclude"
# The subject that stands for the loader's cache and the toolkits. An environment's is its path.
SYSTEM = "system libraries"


class Scanner:
    def __init__(
        self,
        scope: Scope,
        memory: AgentMemory,
        on_progress: Callable[[str], None] = lambda _subject: None,
    ) -> None:
        self._scope = scope
        self._known = memory.environments
        self._workers = WorkerClient(scope, on_progress)
        for path in [path for path in self._known if not scope.covers(path)]:
            del self._known[path]
        for known in self._known.values():
            past_jobs.expire(known)
        self._arrivals = count(1 + max((k.arrival for k in self._known.values()), default=0))
        self.owners: dict[str, int] = {path: known.uid for path, known in self._known.items()}
        self.owners[SYSTEM] = accounts.system_reader()
        self._images = ImageScanner(scope, memory, self._workers)
        self.owners |= self._images.subjects()
        self.fingerprints: dict[str, Mapping[str, str]] = {}
        # Subjects to read even if no fingerprint changed: new, unread, or newly seen running.
        self.wanted: set[str] = set(self.owners)
        self.transactions: dict[str, Transaction] = {}
        # The Pythons that were last seen running, each with its environment.
        self.running: list[tuple[PythonProcess, str]] = []
        self._failed: set[str] = set()
        self._environments: dict[str, PackedEnvironment] = {}
        # What each takes of its owner's quota.
        self._sizes: dict[str, int] = {}
        self._system = SystemLibraries()
        self._gaps: list[Gap] = []
        self._hints = HintResolver(scope, self._workers, self.owners, self._add)
        self._searches = SearchCache(self._workers)
        # Environments whose jobs have newer dates than were last reported.
        self._renewed: set[str] = set()
        self._dates_sent_at = time.time()

    def scan(self) -> None:
        with closing(self._workers):
            self._discover(also_read=not self._scope.paths)
            self._note_running()
            self._read(self.wanted)

    def discover(self) -> None:
        with closing(self._workers):
            self._discover()

    def note_running(self) -> list[Activity]:
        with closing(self._workers):
            return self._note_running()

    def read(self, subjects: Iterable[str]) -> None:
        with closing(self._workers):
            self._read(subjects)

    def fill(self, snapshot: Snapshot) -> None:
        """Add what was read to a Snapshot that has its GPUs, noting what does not fit."""
        unpack_into(snapshot, self.fill_packed(snapshot))

    def fill_packed(self, snapshot: Snapshot) -> list[PackedEnvironment]:
        """Do as `fill`, but return the environments instead of adding them."""
        by_arrival = sorted(self._environments, key=self._arrival)
        sizes = {path: quota.size_of(self._environments[path]) for path in by_arrival}
        complete, left_out = quota.split_fairly(sizes, self.owners)
        facts = {path: self._environments[path] for path in complete}
        for path in left_out:
            facts[path] = pack(known_environments.unreadable(path, self._known[path], _NO_ROOM))
            sizes[path] = facts[path].size
        limit = min(limits.MAX_ENVIRONMENTS, limits.MAX_PAIRS // max(len(snapshot.gpus), 1))
        named, _ = quota.split(
            sorted(left_out, key=self._arrival),
            sizes,
            limit - len(complete),
            quota.MAX_BYTES_OF_NAMES,
        )
        paths = sorted([*complete, *named][:limit])
        snapshot.environments_probe.CopyFrom(files.read())
        free_bytes = quota.MAX_BYTES - sum(sizes[path] for path in complete)
        snapshot.reads_images = self._scope.reads_images
        in_images, image_gaps = self._images.report(limit - len(paths), free_bytes)
        gaps = sorted(self._gaps + image_gaps, key=lambda gap: (len(gap.path), gap.path))
        if unlisted := sorted(facts.keys() - paths):
            reason = f"{len(unlisted)} of {len(facts)} environments are not listed: {_NO_ROOM}"
            snapshot.environments_probe.CopyFrom(files.unreadable(reason))
            gaps.insert(0, Gap(path=unlisted[0], reason=reason))
        snapshot.system.CopyFrom(self._system)
        snapshot.not_scanned.extend(first_gaps(gaps, MAX_GAPS))
        snapshot.activity.extend(self._activity(paths))
        return [facts[path] for path in paths] + in_images

    def _arrival(self, path: str) -> tuple[float, str]:
        """Return a sort key that puts known environments first, oldest first."""
        known = self._known.get(path)
        return known.arrival if known and known.owner else math.inf, path

    def _discover(self, *, also_read: bool = False) -> None:
        self.wanted |= self._failed | self._images.to_retry()
        if self._workers.retry_hung_mounts():
            for subject, fingerprints in self.fingerprints.items():
                if any(value == files.HIDDEN for _, value in fingerprints.items()):
                    self.wanted.add(subject)
        searches, gaps = mounts.skipping_hung_mounts(self._scope.searches)
        subjects_before = set(self.owners)
        for uid, reply in self._searches.replies(searches):
            gaps += reply.gaps
            for candidate in reply.candidates:
                self._add(candidate.path, candidate.uid)
            for place in reply.image_places:
                if new := self._images.add(place.path, place.uid):
                    self._add(new, place.uid)
            # Read now, while the worker with that owner's rights is running.
            if also_read:
                self._read({c.path for c in reply.candidates if c.uid == uid} & self.wanted)
        self._gaps = gaps
        # Whatever is new may be a removed module under another path.
        has_news = bool(self.owners.keys() - subjects_before)
        for path, known in self._known.items():
            if known.module and known.out_of_reach_since:
                if has_news or known_environments.is_long_removed(known):
                    self.wanted.add(path)
        self._hints.forget_ended()

    def _add(self, path: str, uid: int) -> None:
        if self.owners.get(path) != uid:
            self.owners[path] = uid
            self.wanted.add(path)

    def _note_running(self) -> list[Activity]:
        if self._images.note_running():
            self._add(CONTAINERS, -1)
        running: dict[str, list[VariableSource]] = {}
        self.running = []
        for process, path in self._hints.resolve(processes.running_pythons(), self._environments):
            if path in self._environments or path in self.wanted:
                self.running.append((process, path))
                jobs = running.setdefault(path, [])
                known = self._known[path]
                known.uid, known.last_running = self.owners[path], int(time.time())
                # Another user's process must not be able to affect this owner's verdict.
                if process.uid == known.uid and not self._scope.account(known.uid).is_caller:
                    jobs.append(process.source)
        self._update_past_jobs(running)
        return self._activity(sorted(running.keys() & self._environments.keys()))

    def _update_past_jobs(self, running: Mapping[str, list[VariableSource]]) -> None:
        for path, jobs in running.items():
            if past_jobs.renew(self._known[path], jobs):
                self._renewed.add(path)
            if past_jobs.learn(self._known[path], jobs):
                self.wanted.add(path)
        self.wanted |= {path for path, known in self._known.items() if past_jobs.expire(known)}
        # Together, so that new dates change the Snapshot at most once a day.
        if self._renewed and abs(time.time() - self._dates_sent_at) >= past_jobs.DAY_SECONDS:
            self.wanted |= self._renewed & self.owners.keys()
            self._renewed, self._dates_sent_at = set(), time.time()

    def _activity(self, paths: Iterable[str]) -> list[Activity]:
        return [
            Activity(environment=path, owner=known.owner, last_running=known.last_running)
            for path in paths
            if (known := self._known[path]).last_running
        ]

    def _read(self, subjects: Iterable[str]) -> None:
        own_uid = accounts.own_uid()
        # Grouped by owner, to start few workers. Those read first get the owner's quota first.
        in_order = sorted(subjects, key=self._arrival)
        images = list(filter(self._images.reads, in_order))
        in_order = [subject for subject in in_order if not self._images.reads(subject)]
        for subject in sorted(in_order, key=lambda s: (self.owners[s] != own_uid, self.owners[s])):
            if subject == SYSTEM:
                request = ScanRequest(read_system=True)
            else:
                known = self._copy_of_known(subject)
                read = ScanRequest.Read(path=subject, processes=known.processes)
                request = ScanRequest(read=read)
                request.read.module = known.module
                request.read.is_named = self._scope.for_caller and subject in self._scope.paths
            reply = self._workers.ask(self.owners[subject], subject, request)
            fingerprints = Fingerprints(subject, reply.fingerprints)
            if not self._reserve_quota(subject, reply, fingerprints):
                reply = ScanReply(error="its owner's environments are too many or too large")
                fingerprints = Fingerprints(subject, {})
            self.wanted.discard(subject)
            self.fingerprints[subject] = fingerprints
            was_slow = any(
                s.distributions_probe.detail == TOO_SLOW for s in reply.environment.sites
            )
            (self._failed.add if reply.error or was_slow else self._failed.discard)(subject)
            if subject != SYSTEM:
                self._store(subject, reply)
            elif reply.error:
                self._system = SystemLibraries(probe=files.unreadable(reply.error))
            else:
                self._system = reply.system
        # Containers last, as only what their images lack is read of them.
        for subject in sorted(images, key=lambda s: (s == CONTAINERS, self.owners[s])):
            self.wanted.discard(subject)
            if (watched := self._images.read(subject)) is None:
                del self.owners[subject]
                self.fingerprints.pop(subject, None)
            else:
                self.fingerprints[subject] = watched

    def _reserve_quota(self, subject: str, reply: ScanReply, fingerprints: Fingerprints) -> bool:
        owner = self.owners[subject]
        self._sizes = {
            s: size for s, size in self._sizes.items() if s in self.owners and s != subject
        }
        used = sum(size for s, size in self._sizes.items() if self.owners[s] == owner)
        size = quota.size_of(pack(reply.environment)) + reply.transaction.ByteSize()
        size += fingerprints.size + len(reply.error)
        if subject == SYSTEM or used + size <= quota.MAX_BYTES_OF_AN_OWNER:
            self._sizes[subject] = size
        return subject in self._sizes

    def _copy_of_known(self, path: str) -> KnownEnvironment:
        """Return a copy of what is remembered of `path`, to be written back only if it changes."""
        # Protobuf frees nothing written to a message until the whole message is freed.
        known = KnownEnvironment()
        if path in self._known:
            known.CopyFrom(self._known[path])
        return known

    def _store(self, path: str, reply: ScanReply) -> None:
        known = self._copy_of_known(path)
        owner = accounts.account_of(self.owners[path])
        if not known.owner:
            known.arrival = next(self._arrivals)
        known.uid, known.owner = owner.uid, owner.name
        environment = known_environments.reconcile(
            path, reply, known, [owner.home, *self._scope.paths]
        )
        self.transactions.pop(path, None)
        if environment:
            was_read = environment.probe.state == Probe.READ
            if was_read and not self._scope.account(known.uid).is_caller:
                past_jobs.forget_if_scripts_changed(environment, known)
            self._environments[path] = pack(environment)
            if known != self._known[path]:
                self._known[path].CopyFrom(known)
            if reply.HasField("transaction"):
                self.transactions[path] = deepcopy(reply.transaction)
            return
        if path in self._known:
            del self._known[path]
        self._environments.pop(path, None)
        if reply.nearest_folder != path:
            del self.owners[path], self.fingerprints[path]
            self._failed.discard(path)
