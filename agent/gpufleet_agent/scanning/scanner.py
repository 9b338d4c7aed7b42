"""Holds this machine's environments as last read, and the fingerprints that each depends on."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from copy import deepcopy
from itertools import count
from sys import intern

from gpufleet_agent import layouts
from gpufleet_agent.environments.distributions import TOO_SLOW
from gpufleet_agent.locators.walk import first_gaps, is_excluded
from gpufleet_agent.scanning import known_environments, past_jobs, quota
from gpufleet_agent.scanning.image_scanner import CONTAINERS, ImageScanner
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
        self.fingerprints: dict[str, dict[str, str]] = {}
        # Subjects to read even if no fingerprint changed: new, unread, or newly seen running.
        self.wanted: set[str] = set(self.owners)
        self.transactions: dict[str, Transaction] = {}
        # The Pythons that were last seen running, each with its environment.
        self.running: list[tuple[PythonProcess, str]] = []
        self._failed: set[str] = set()
        # Serialised, which takes a fifth of the memory.
        self._environments: dict[str, bytes] = {}
        self._sizes: dict[str, int] = {}
        self._system = SystemLibraries()
        self._gaps: list[Gap] = []
        self._paths_by_hint: dict[str, str | None] = {}
        self._running_hints: set[str] = set()
        self._unanswered_hints: set[str] = set()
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
        """Add the environments to a Snapshot that has its GPUs, noting any that do not fit."""
        by_arrival = sorted(self._environments, key=self._arrival)
        sizes = {path: len(self._environments[path]) for path in by_arrival}
        complete, left_out = quota.split_fairly(sizes, self.owners)
        facts = {path: self._environments[path] for path in complete}
        for path in left_out:
            unread = known_environments.unreadable(path, self._known[path], _NO_ROOM)
            facts[path] = unread.SerializeToString()
            sizes[path] = len(facts[path])
        limit = min(limits.MAX_ENVIRONMENTS, limits.MAX_PAIRS // max(len(snapshot.gpus), 1))
        named, _ = quota.split(
            sorted(left_out, key=self._arrival),
            sizes,
            limit - len(complete),
            quota.MAX_BYTES_OF_NAMES,
        )
        paths = sorted([*complete, *named][:limit])
        for path in paths:
            snapshot.environments.add().MergeFromString(facts[path])
        snapshot.environments_probe.CopyFrom(files.read())
        free_bytes = quota.MAX_BYTES - sum(sizes[path] for path in complete)
        image_gaps = self._images.fill(snapshot, limit - len(paths), free_bytes)
        gaps = sorted(self._gaps + image_gaps, key=lambda gap: (len(gap.path), gap.path))
        if unlisted := sorted(facts.keys() - paths):
            reason = f"{len(unlisted)} of {len(facts)} environments are not listed: {_NO_ROOM}"
            snapshot.environments_probe.CopyFrom(files.unreadable(reason))
            gaps.insert(0, Gap(path=unlisted[0], reason=reason))
        snapshot.system.CopyFrom(self._system)
        snapshot.not_scanned.extend(first_gaps(gaps, MAX_GAPS))
        snapshot.activity.extend(self._activity(paths))

    def _arrival(self, path: str) -> tuple[float, str]:
        """Return a sort key that puts known environments first, oldest first."""
        known = self._known.get(path)
        return known.arrival if known and known.owner else math.inf, path

    def _discover(self, *, also_read: bool = False) -> None:
        self.wanted |= self._failed | self._images.to_retry()
        if self._workers.retry_hung_mounts():
            for subject, fingerprints in self.fingerprints.items():
                if files.HIDDEN in fingerprints.values():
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
        # Resolving a hint needs a worker, so the result is kept while its process runs.
        resolved, self._unanswered_hints = self._running_hints - self._unanswered_hints, set()
        self._paths_by_hint = {
            hint: path
            for hint, path in self._paths_by_hint.items()
            if hint in resolved and (path is None or path in self.owners)
        }

    def _add(self, path: str, uid: int) -> None:
        if self.owners.get(path) != uid:
            self.owners[path] = uid
            self.wanted.add(path)

    def _note_running(self) -> list[Activity]:
        pythons = processes.running_pythons()
        if self._images.note_running():
            self._add(CONTAINERS, -1)
        self._running_hints = {process.hint for process in pythons}
        running: dict[str, list[VariableSource]] = {}
        self.running = []
        for process in sorted(pythons, key=lambda process: process.uid):
            path = self._resolve(process.hint, process.uid)
            if path and (path in self._environments or path in self.wanted):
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

    def _resolve(self, hint: str, uid: int) -> str | None:
        # Most jobs run in a known environment, which needs no worker to resolve.
        prefix = os.path.dirname(hint) if layouts.is_interpreter(hint) else hint
        if prefix != hint and os.path.basename(prefix) in ("bin", "Scripts"):
            prefix = os.path.dirname(prefix)
        if prefix in self._environments:
            return prefix
        if is_excluded(hint, self._scope.exclude):
            return None
        if hint not in self._paths_by_hint:
            self._paths_by_hint[hint] = None
            # Under fixed paths nothing new is wanted, so the running worker will do.
            run_as_uid = accounts.own_uid() if self._scope.paths else uid
            request = ScanRequest(find=ScanRequest.Find(hints=[hint]))
            reply = self._workers.ask(run_as_uid, hint, request)
            if reply.error or reply.hung_mounts:
                self._unanswered_hints.add(hint)
            for candidate in reply.candidates:
                if candidate.path in self.owners or self._scope.covers(candidate.path):
                    self._add(candidate.path, candidate.uid)
                    self._paths_by_hint[hint] = candidate.path
        path = self._paths_by_hint[hint]
        return path if path in self.owners else None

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
            if not self._reserve_quota(subject, reply):
                reply = ScanReply(error="its owner's environments are too many or too large")
            self.wanted.discard(subject)
            # Many subjects depend on the same paths, and most fingerprints are "absent".
            self.fingerprints[subject] = {
                intern(path): intern(value) for path, value in reply.fingerprints.items()
            }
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
            if (fingerprints := self._images.read(subject)) is None:
                del self.owners[subject]
                self.fingerprints.pop(subject, None)
            else:
                self.fingerprints[subject] = fingerprints

    def _reserve_quota(self, subject: str, reply: ScanReply) -> bool:
        owner = self.owners[subject]
        self._sizes = {
            s: size for s, size in self._sizes.items() if s in self.owners and s != subject
        }
        used = sum(size for s, size in self._sizes.items() if self.owners[s] == owner)
        if subject == SYSTEM or used + reply.ByteSize() <= quota.MAX_BYTES_OF_AN_OWNER:
            self._sizes[subject] = reply.ByteSize()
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
            self._environments[path] = environment.SerializeToString()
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
