"""Every host with today's verdicts on its latest Snapshot.
A cache that the database can rebuild."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import select

from gpufleet_compat.changes import Judged
from gpufleet_compat.judge import in_use_first
from gpufleet_compat.machine import name_of
from gpufleet_compat.vocabulary import WORST_FIRST, rank
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.settings import Groups, name_matches
from gpufleet_server.store import snapshots
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.tables import hosts

# A few missed heartbeats are not silence, however far apart they are set.
_MISSED_HEARTBEATS = 3


@dataclass(frozen=True)
class Member:
    row: HostRow
    judged: Judged
    groups: list[str]

    @cached_property
    def status(self) -> str:
        return min((verdict.status for verdict in self.judged.verdicts), key=rank)

    @cached_property
    def gpu_names(self) -> list[str]:
        return [name_of(gpu) for gpu in self.judged.snapshot.gpus]

    @cached_property
    def owners(self) -> frozenset[str]:
        return frozenset(one.owner for one in self.judged.verdicts if one.owner)

    @cached_property
    def search_text(self) -> str:
        """In lower case: its name, GPUs, driver, owners, environments, frameworks and causes."""
        words = [self.row.label, *self.gpu_names, *self.groups]
        for one in self.judged.verdicts:
            words += [one.driver_version, one.owner, one.environment_name, one.framework]
            words += [found.cause for found in one.findings]
        return "\n".join(dict.fromkeys(words)).casefold()

    def verdicts(self) -> list[Verdict]:
        return in_use_first(self.labelled(self.judged.verdicts))

    def labelled(self, verdicts: Iterable[Verdict]) -> list[Verdict]:
        return labelled(self.row, verdicts)

    def worst_verdicts(self) -> list[Verdict]:
        """For each environment and framework, the worst over its GPUs."""
        worst: dict[tuple[str, str], Verdict] = {}
        for verdict in sorted(self.judged.verdicts, key=lambda one: rank(one.status)):
            if verdict.environment:
                worst.setdefault((verdict.environment, verdict.framework), verdict)
        return self.labelled(worst.values())


def labelled(host: HostRow, verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Copies, with what only the server knows: unique names, and when each last ran."""
    copies = []
    for verdict in verdicts:
        copy = Verdict()
        copy.CopyFrom(verdict)
        copy.host, copy.host_id = host.label, host.id
        if verdict.environment in host.environment_labels:
            copy.environment_name = host.environment_labels[verdict.environment]
        if verdict.environment in host.last_running:
            copy.last_running = host.last_running[verdict.environment]
        copies.append(copy)
    return copies


class Fleet:
    def __init__(self, database: Database, groups: Groups, silent_after: float) -> None:
        self.database = database
        self.groups = groups
        self._silent_after = silent_after
        self._judged: dict[int, Judged] = {}
        self._lock = threading.Lock()

    def members(self) -> list[Member]:
        query = select(hosts).where(hosts.c.snapshot_id.is_not(None)).order_by(hosts.c.label)
        with self._lock, self.database.reading() as connection:
            rows = connection.execute(query).all()
            self._judged = {
                row.snapshot_id: self._judged.get(row.snapshot_id)
                or Judged(snapshots.load(connection, row.snapshot_id).report.snapshot)
                for row in rows
            }
            return [
                Member(row, self._judged[row.snapshot_id], self.groups.of(row.name, row.label))
                for row in rows
            ]

    def select(self, selection: Selection) -> list[Member]:
        """By host and group. A name that matches nothing is a mistake, not an empty answer."""
        self.groups.require(selection.groups)
        for status in selection.statuses:
            if status not in WORST_FIRST:
                raise InputError(f"There is no status '{status}'. Give {', '.join(WORST_FIRST)}.")
        members = self.members()
        for pattern in selection.hosts:
            if not any(_is_named(member, [pattern]) for member in members):
                raise InputError(f"No host is called '{pattern}'. `gpufleet hosts` lists them.")
        return [
            member
            for member in members
            if not selection.hosts or _is_named(member, selection.hosts)
            if not selection.groups or {*member.groups} & {*selection.groups}
        ]

    def one(self, name: str) -> Member:
        found = self.select(Selection(hosts=[name]))
        if len(found) > 1:
            raise InputError(f"'{name}' matches {len(found)} hosts. Name one.")
        return found[0]

    def patience_with(self, host: HostRow) -> float:
        return float(max(self._silent_after, _MISSED_HEARTBEATS * (host.heartbeat_interval or 0)))

    def presence(self, host: HostRow) -> str:
        if host.goodbye:
            return "off"
        return "silent" if time.time() - host.last_seen > self.patience_with(host) else "online"


def _is_named(member: Member, patterns: Iterable[str]) -> bool:
    return member.row.id in patterns or name_matches(member.row.label, patterns)


def is_selected(verdict: Verdict, selection: Selection) -> bool:
    owners, statuses = selection.owners, selection.statuses
    return (not owners or verdict.owner in owners) and (not statuses or verdict.status in statuses)
