"""One host's read model. It holds no Snapshot, so that ten thousand fit in memory."""

import copy
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpufleet_compat.host_gpu import HostGpu, capability_of, id_of, name_of
from gpufleet_compat.judge.cache_key import without_environments
from gpufleet_compat.model.status import rank
from gpufleet_compat.what_if.next_boot import next_boot_risks
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.facts_pb2 import GpuReading, Probe, Snapshot
from gpufleet_proto.fleet_pb2 import HostSummary
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.fleet.loading import Loaded
from gpufleet_server.security.pseudonyms import AnyMessage, Privacy
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.verdict_cache.cache import VerdictCache
from gpufleet_server.verdict_cache.stacks import EnvironmentVerdicts, HostVerdicts


class Card(NamedTuple):
    # The PCI address, until a driver gives one.
    uuid: str
    gpu_id: str
    name: str
    capability: str
    memory_bytes: int


class ShownEnvironment(NamedTuple):
    """An environment that has verdicts, under the names that lists show."""

    path: str
    name: str
    owner: str
    judged: EnvironmentVerdicts


class HostView:
    """A host's facts and verdicts, rebuilt for each Snapshot.

    If user names are hidden, only `entry`, `row`, `verdicts` and `users` still contain them.
    """

    def __init__(
        self, loaded: Loaded, cache: VerdictCache, groups: list[str], privacy: Privacy
    ) -> None:
        entry, stored, self.is_outdated = loaded.entry, loaded.snapshot, loaded.is_outdated
        snapshot, row = stored.report.snapshot, entry.row
        self.entry, self.id, self.label = entry, row.id, row.label
        self.sort_key = natural_key(row.label)
        self.groups, self.changed_at = _shared(tuple(groups)), stored.taken_at
        self._privacy = privacy
        self.verdicts = HostVerdicts(cache, stored.id, loaded.verdicts)
        self.users = frozenset(
            user
            for judged in self.verdicts.environments
            for user in (judged.owner, *judged.identity.users)
        )
        self.os, self.is_simulated = snapshot.host.os, snapshot.host.simulated
        self.driver_version = HostGpu(snapshot, None).driver_version or ""
        self.cards = [
            Card(g.uuid or id_of(g), id_of(g), name_of(g), capability_of(g) or "", g.memory_bytes)
            for g in snapshot.gpus
        ]
        self.gpu_names = _shared(tuple(card.name for card in self.cards))
        listed = self.verdicts.listed
        self._status = min((s.status for judged in listed for s in judged.stack.worst), key=rank)
        self.environments = [
            ShownEnvironment(*self.shown(judged), judged) for judged in listed if judged.path
        ]
        # Those that are broken or not judged, by their real paths.
        self.failing = {
            shown.judged.path: shown
            for shown in self.environments
            if any(s.status in ("broken", "unknown") for s in shown.judged.stack.worst)
        }
        self.environment_counts = Counter(
            summary.status for shown in self.environments for summary in shown.judged.stack.worst
        )
        self.owners = frozenset(shown.owner for shown in self.environments)
        snapshot.system.ClearField("cache")
        snapshot.system.ClearField("folders")
        facts = without_environments(snapshot)
        self._host_facts = facts.SerializeToString()
        summary = self._new_summary(self.hidden(facts))
        for gpu, name in zip(summary.gpus[:], self.gpu_names, strict=True):
            gpu.name = name
        self.waiting_kernel = "" if summary.next_boot else _other_kernel(facts)
        self._summary, self._has_faults = summary.SerializeToString(), bool(summary.faults)

    def _new_summary(self, facts: Snapshot) -> HostSummary:
        return HostSummary(
            id=self.id,
            name=self.label,
            groups=self.groups,
            system=facts.host,
            gpus=facts.gpus,
            driver_version=self.driver_version or None,
            driver=facts.driver,
            toolkits=facts.system.toolkits,
            environments=self.environment_counts,
            not_scanned=facts.not_scanned,
            next_boot=next_boot_risks(facts),
            faults=self._judged_faults(),
        )

    def summary(self) -> HostSummary:
        """Return the part of its summary that changes only with its Snapshot."""
        return HostSummary.FromString(self._summary)

    @property
    def row(self) -> HostRow:
        return self.entry.row

    def status_with(self, alerted: Sequence[Finding]) -> str:
        """Return the host's worst status, given the findings of its open alerts on cards."""
        return "broken" if alerted else self._status

    def faults(self, alerted: Sequence[Finding]) -> list[Finding]:
        """Return the findings that keep its cards from working, each with its card's `gpu_id`."""
        judged = self.summary().faults if self._has_faults else ()
        return [*judged, *self._only_alerted(alerted)] if judged or alerted else []

    def gpu_verdicts(self, alerted: Sequence[Finding]) -> list[Verdict]:
        """Return the verdicts on GPUs alone, adding the faults that only alerts record."""
        bare = (judged for judged in self.verdicts.listed if not judged.path)
        by_card = {verdict.gpu_id: verdict for judged in bare for verdict in self.of(judged)}
        for fault in self._only_alerted(alerted):
            verdict = by_card.setdefault(fault.gpu_id, self._card_verdict(fault.gpu_id))
            verdict.findings.insert(0, fault)
            verdict.status = "broken"
        return list(by_card.values())

    def _judged_faults(self) -> Iterator[Finding]:
        if self._status != "broken" or self.verdicts.bare.stack.worst[0].status != "broken":
            return
        for verdict in self.of(self.verdicts.bare):
            for finding in verdict.findings:
                if verdict.gpu_id:
                    finding.gpu_id = verdict.gpu_id
                if finding.status == "broken" and finding.cause != "container-runtime":
                    yield finding

    def _only_alerted(self, alerted: Sequence[Finding]) -> Iterator[Finding]:
        """Yield the alerted faults that no verdict has. One with no `gpu_id` matches any card."""
        known = self.faults(()) if alerted else []
        for fault in alerted:
            if not any(j.cause == fault.cause and fault.gpu_id in ("", j.gpu_id) for j in known):
                yield self.hidden(copy.deepcopy(fault))

    def _card_verdict(self, gpu_id: str) -> Verdict:
        card = next((card for card in self.cards if card.gpu_id == gpu_id), None)
        return Verdict(
            host=self.label,
            host_id=self.row.id,
            gpu=card.name if card else None,
            gpu_id=gpu_id or None,
            compute_capability=(card.capability or None) if card else None,
            driver_version=self.driver_version or None,
        )

    def shown_text(self, text: str) -> str:
        return self._privacy.text(text, self.users)

    def shown_package(self, name: str) -> str:
        return self._privacy.package(name, self.users)

    def shown(self, judged: EnvironmentVerdicts) -> tuple[str, str, str]:
        """Return an environment's path, short name and owner, as they are shown."""
        label = self.row.environment_labels.get(judged.path, "")
        owner = self._privacy.alias(judged.owner)
        return self.shown_text(judged.path), self.shown_text(label), owner

    def hidden(self, message: AnyMessage, more_users: Iterable[str] = ()) -> AnyMessage:
        if not self._privacy.hides:
            return message
        return self._privacy.hidden(message, self.users.union(more_users))

    def host_facts(self) -> Snapshot:
        """Return the Snapshot without its environments and libraries."""
        return self.hidden(Snapshot.FromString(self._host_facts))

    def readings(self) -> list[GpuReading]:
        """Return the latest readings, however old."""
        readings = HeartbeatRequest.FromString(self.row.readings or b"").readings[:]
        if self._privacy.hides:
            for by_user in (reading.memory_bytes_by_user for reading in readings):
                by_alias = {self._privacy.alias(user): used for user, used in by_user.items()}
                by_user.clear()
                by_user.update(by_alias)
            for job in (job for reading in readings for job in reading.slurm_jobs):
                job.user = self._privacy.alias(job.user)
        return readings

    @property
    def xids(self) -> list[tuple[str, int, int, float]]:
        """The XID events, as (GPU UUID, XID, count, time of the last)."""
        return [
            (card.uuid, xid, count, last)
            for address, xid, count, last in self.row.xids or ()
            for card in self.cards
            if card.gpu_id.startswith(address)
        ]

    def of(
        self, judged: EnvironmentVerdicts, serialised: Sequence[bytes] | None = None
    ) -> list[Verdict]:
        return list(map(self.hidden, _add_labels(self.row, judged.verdicts(serialised))))


@lru_cache(maxsize=1024)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return one copy for all hosts. A pass over the fleet mostly waits for memory."""
    return names


def _other_kernel(facts: Snapshot) -> str:
    """Return the kernel that a restart would start, if it is not the running one."""
    boot, running = facts.next_boot, facts.host.kernel
    is_other = boot.probe.state == Probe.READ and running and boot.kernel != running
    return boot.kernel if is_other else ""


def natural_key(name: str) -> tuple[str, str]:
    """Return a sort key that puts ws-2 before ws-10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), name.casefold()), name


def with_host_labels(row: HostRow, verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Return copies with what only the server knows: unique names, and when each last ran."""
    return _add_labels(row, [Verdict.FromString(v.SerializeToString()) for v in verdicts])


def _add_labels(row: HostRow, verdicts: list[Verdict]) -> list[Verdict]:
    name, host_id, labels, runs = row.label, row.id, row.environment_labels, row.last_running
    for verdict in verdicts:
        verdict.host, verdict.host_id, path = name, host_id, verdict.environment
        if path in labels:
            verdict.environment_name = labels[path]
        if path in runs:
            verdict.last_running = runs[path]
    return verdicts
