"""Judges a report and then stores it. `Intake` runs the two steps."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Set

from sqlalchemy import Connection

from gpufleet_compat.diff.snapshots import JudgedSnapshot, VerdictKey, changed_verdicts, comparable
from gpufleet_compat.judge.cache_key import NormalisedHost
from gpufleet_compat.model.status import FAILING
from gpufleet_proto.facts_pb2 import Activity, Snapshot
from gpufleet_proto.images import activity_in, image_in
from gpufleet_proto.verdict_cache_pb2 import StoredHost
from gpufleet_server.alerts import baselines
from gpufleet_server.alerts.host_alerts import Key, pending_keys
from gpufleet_server.alerts.judged_report import ReportJudge, unit_of
from gpufleet_server.alerts.snapshot_change import SnapshotChange
from gpufleet_server.ingest.received import Received, check_size
from gpufleet_server.notify.alert_kinds import UPGRADE
from gpufleet_server.security import host_identity
from gpufleet_server.store import environments, hosts, placements, snapshots
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.verdict_cache.cache import Judgement
from gpufleet_server.verdict_cache.rules_version import key_of

# With more to judge than this, a report counts as large.
LARGE_ENVIRONMENTS = 50
# With more new environments, making their driver intervals could outlast the call's deadline.
MAX_WITH_INTERVALS = 300


class MissingEnvironmentsError(Exception):
    """A partial report names environments that it does not carry, and that are not stored."""

    def __init__(self, digests: list[str]) -> None:
        self.digests = digests


class PreparedReport:
    """A report, judged and packed. That is the slow part, and holds no database connection.

    It costs what changed: environments that the change leaves alone are not even read.
    """

    def __init__(
        self, judge: ReportJudge, received: Received, if_large: Callable[[], None], host: HostRow
    ) -> None:
        self._judge, self._report = judge, received.report
        report, facts = received.report, received.report.snapshot
        with judge.database.autocommit() as connection:
            previous, digest = snapshots.latest_packed(connection, host.id)
            self._start = previous and previous.id, digest
            self._sizes = _sizes_of_new(connection, received, previous)
            earlier = judge.cache.stored(connection, host) if previous else None
            last_worked = baselines.of_host(connection, host.id) if previous else {}
            pending = pending_keys(connection, host.id, UPGRADE) if last_worked else []
        is_same_host = earlier and earlier.bare.key == key_of(NormalisedHost(facts).key)
        to_judge = self._sizes.keys() if is_same_host else received.digests
        if len(to_judge) > LARGE_ENVIRONMENTS:
            if_large()
        self._gather(received, to_judge)

        then = judge.stacks(previous, earlier) if previous else None
        has_time = len(self._sizes) <= MAX_WITH_INTERVALS
        now = judge.cache.judge(
            facts, received.digests, judge.facts, then and then.host, with_intervals=has_time
        )
        # After an upgrade, `now` reuses what was judged for `then`, and that must be stored too.
        reused = then.held if then and then.host.facts_digest == now.host.facts_digest else {}
        self._judgement = now = now._replace(held=reused | now.held)
        self._columns = snapshots.columns_of(report, received.digests)
        self._changed_verdicts: list[bytes] = []

        age = report.age_seconds if math.isfinite(report.age_seconds) else 0
        taken_at = max(
            time.time() - max(age, 0), previous.taken_at if previous else host.enrolled_at
        )
        # What `now` did not judge is as in the previous Snapshot, and can be judged again from it.
        new = snapshots.Stored(previous.id if previous else 0, taken_at, report, received.digests)
        if previous and then:
            self.change = self._compare(previous, then, new, last_worked, pending)
        else:
            after = judge.report(new, now, lambda _place: False)
            self.change = SnapshotChange(None, None, after, taken_at, report.transactions)

    def starts_from(self, host: HostRow) -> bool:
        return self._start[0] == host.snapshot_id and self._start[1] in (None, host.digest)

    def store(self, connection: Connection, host: HostRow) -> HostRow:
        """Write the report under the host's lock, and return the host's new row."""
        report, previous, taken_at = self._report, self.change.previous, self.change.time
        facts, packed = report.snapshot, self._judge.facts.packed
        # Retention may have deleted one that another host had sent, but none that this host has.
        environments.save(connection, {key: (packed[key], n) for key, n in self._sizes.items()})
        snapshot_id = snapshots.save(connection, host.id, taken_at, self._columns)
        snapshots.save_verdict_changes(connection, snapshot_id, self._changed_verdicts)
        self._judge.cache.save(connection, host.id, snapshot_id, self._judgement)
        if not previous or not placements.shows_same_cards(previous.report.snapshot, facts):
            placements.record(connection, host.id, facts, taken_at)
        name = hosts.sanitise(facts.host.name) or "unnamed"
        if previous:
            label = hosts.label_for(connection, host, name)
        else:
            label = host_identity.label_for_new_host(connection, host, name, facts.host.os)
        owners = {stack.path: stack.owner for stack in self._judgement.host.stacks}
        return hosts.changed(
            connection,
            host,
            last_seen=time.time(),
            goodbye=None,
            name=name,
            label=label,
            sequence=report.sequence,
            digest=report.digest,
            snapshot_id=snapshot_id,
            environment_labels=hosts.environment_labels(host.environment_labels, owners),
            last_running=last_running(host.last_running, self._activity(), owners),
            hardware_id=host.hardware_id or hosts.sanitise(report.origin.hardware_id) or None,
            agent_version=hosts.sanitise(report.origin.agent_version),
        )

    def _gather(self, received: Received, digests: Collection[str]) -> None:
        """Have these environments at hand: from the report if they are new, else as stored."""
        facts = self._judge.facts
        facts.packed |= {key: received.packed(key) for key in self._sizes.keys() & received.carried}
        self._judge.read(digests)
        if missing := [digest for digest in digests if digest not in facts]:
            raise MissingEnvironmentsError(missing)

    def _compare(
        self,
        previous: snapshots.Stored,
        then: Judgement,
        new: snapshots.Stored,
        last_worked: Mapping[VerdictKey, tuple[int, float | None]],
        pending: Iterable[Key],
    ) -> SnapshotChange:
        now = self._judgement
        untouched = _untouched(previous.report.snapshot, then.host, new.report.snapshot, now.host)
        # A failure that no alert covers may be due for one, though it has not changed.
        untouched -= {unit_of(key[0]) for key in last_worked.keys() - {key[:3] for key in pending}}
        before, after = (
            self._judge.report(stored, judgement, lambda place: unit_of(place) not in untouched)
            for stored, judgement in ((previous, then), (new, now))
        )
        ids = {snapshot_id for key, (snapshot_id, _) in last_worked.items() if _fails(key, after)}
        by_id = {snapshot_id: self._baseline(snapshot_id, untouched) for snapshot_id in ids}
        # As agents of other releases saw them. While these are kept, their verdicts stay cached.
        self._comparable = [
            judged
            for other in (before, *by_id.values())
            for judged in (comparable(after, other), comparable(other, after))
            if judged.by_key
        ]
        self._changed_verdicts = [v.SerializeToString() for v in changed_verdicts(before, after)]
        runs = new.report.transactions
        return SnapshotChange(
            previous, before, after, new.taken_at, runs, untouched=untouched, baselines=by_id
        )

    def _baseline(self, snapshot_id: int, untouched: Set[str]) -> JudgedSnapshot:
        judge = self._judge
        with judge.database.autocommit() as connection:
            stored = snapshots.load_packed(connection, snapshot_id)
        skipped = {s.digest for s in self._judgement.host.stacks if unit_of(s.path) in untouched}
        judgement = judge.stacks(stored, None, skipped)
        return judge.report(stored, judgement, lambda place: unit_of(place) not in untouched)

    def _activity(self) -> list[Activity]:
        """Return when environments last ran. An image's facts say so, and then they are new."""
        stacks = (stack for stack in self._judgement.host.stacks if stack.digest in self._sizes)
        images = [self._judge.facts[stack.digest] for stack in stacks if image_in(stack.path)]
        return activity_in(
            Snapshot(activity=self._report.snapshot.activity, image_environments=images)
        )


def seems_large(received: Received) -> bool:
    """Guess with no query. A report that carries no environment has mostly changed the host."""
    return len(received.carried or received.digests) > LARGE_ENVIRONMENTS


def _sizes_of_new(
    connection: Connection, received: Received, previous: snapshots.Stored | None
) -> dict[str, int]:
    """Return the sizes of the environments that the host did not have, and check their total."""
    had = set(previous.environment_digests if previous else ())
    if not (new := [digest for digest in received.digests if digest not in had]):
        return {}
    not_carried = [digest for digest in received.digests if digest not in received.carried]
    sizes = environments.sizes(connection, not_carried) | received.sizes
    check_size(sum(sizes.values()))
    if missing := [digest for digest in new if digest not in sizes]:
        raise MissingEnvironmentsError(missing)
    return {digest: sizes[digest] for digest in new}


def _untouched(before: Snapshot, then: StoredHost, after: Snapshot, now: StoredHost) -> set[str]:
    """Return the images and paths that have the same facts as before, and the same verdicts."""
    if (
        JudgedSnapshot(before).lists_every_environment
        != JudgedSnapshot(after).lists_every_environment
    ):
        return set()
    old, new = _by_unit(then), _by_unit(now)
    # "" stands for the GPUs alone.
    return {unit for unit, stacks in new.items() if unit and old.get(unit) == stacks}


def _by_unit(host: StoredHost) -> dict[str, list[tuple[str, bytes]]]:
    units: dict[str, list[tuple[str, bytes]]] = {}
    for stack in host.stacks:
        units.setdefault(unit_of(stack.path), []).append((stack.digest, stack.key))
    return units


def _fails(key: VerdictKey, judged: JudgedSnapshot) -> bool:
    return any(verdict.status in FAILING for verdict in judged.successors(key))


def last_running(
    known: Mapping[str, int], activity: Iterable[Activity], paths: Iterable[str]
) -> dict[str, int]:
    """Return when each environment last ran, capped at now: a host's clock may be ahead."""
    times, now = dict(known), int(time.time())
    for use in activity:
        times[use.environment] = max(times.get(use.environment, 0), min(use.last_running, now))
    return {path: times[path] for path in paths if path in times}
