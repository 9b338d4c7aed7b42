"""The alert for a job that is running on the CPU because its environment cannot use a GPU."""

import copy
import math
import threading
import time
from collections.abc import Sequence

from sqlalchemy import select

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_proto.agent_pb2 import HeartbeatRequest, RunningJob
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.text import counted
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import listing
from gpufleet_server.alerts.host_alerts import FIXED, AlertContext, HostAlerts, Key
from gpufleet_server.alerts.judged_report import ReportJudge
from gpufleet_server.alerts.present_state import ACCEPTED
from gpufleet_server.notify.alert_kinds import JOB_ON_CPU
from gpufleet_server.store import hosts
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.tables import alerts
from gpufleet_server.verdict_cache.cache import VerdictCache

FINISHED = "finished"
# For each host. One user's sweep of a hundred small jobs needs no hundred messages.
MAX_OPEN_FOR_A_USER = 3
_MAX_JOBS = 64


class JobMonitor:
    """Raises and ends the alert from the latest heartbeats, outside their RPCs."""

    def __init__(
        self, database: Database, alert_context: AlertContext, after: float, verdicts: VerdictCache
    ) -> None:
        self._verdicts = verdicts
        self._database, self._alert_context, self._after = database, alert_context, after
        self._waiting: dict[str, tuple[bytes, Sequence[RunningJob]]] = {}
        self._lock = threading.Lock()
        # What each host was last evaluated with. Most jobs on the CPU are there by choice.
        self._evaluated: dict[str, object] = {}

    def note(self, host: HostRow, beat: HeartbeatRequest) -> None:
        with self._lock:
            self._waiting[host.id] = beat.digest, beat.jobs[:_MAX_JOBS]

    def sweep(self) -> None:
        with self._lock:
            batch, self._waiting = self._waiting, {}
        if not batch:
            return
        with self._database.reading() as connection:
            pending = listing.pending_by_host(connection, JOB_ON_CPU)
        for host_id, (digest, jobs) in batch.items():
            alerted = set(map(tuple, pending.get(host_id, ())))
            on_cpu = {_key(job) for job in jobs if not job.holds_gpu}
            suspects = [job for job in jobs if self._is_suspect(job) and _key(job) not in alerted]
            state = digest, alerted, set(map(_key, suspects))
            if alerted - on_cpu or (suspects and self._evaluated.get(host_id) != state):
                failures = self._failures(host_id, digest, suspects) if suspects else []
                self._evaluate(host_id, jobs, failures or [])
                self._evaluated[host_id] = None if failures is None else state

    def _is_suspect(self, job: RunningJob) -> bool:
        is_busy = self._after <= job.busy_seconds < math.inf
        return is_busy and not job.holds_gpu and not _hid_the_gpus(job)

    def _failures(
        self, host_id: str, digest: bytes, suspects: list[RunningJob]
    ) -> list[tuple[RunningJob, list[Verdict]]] | None:
        """Return the jobs that cannot use a GPU, or None if their Snapshot has yet to come."""
        with self._database.autocommit() as connection:
            host = hosts.by_id(connection, host_id)
        if not host.snapshot_id or host.digest != digest:
            return None
        paths = {job.environment for job in suspects}
        _, judged = ReportJudge(self._database, self._verdicts).latest(host, paths.__contains__)
        return [(job, verdicts) for job in suspects if (verdicts := _unusable(job, judged))]

    def _evaluate(
        self,
        host_id: str,
        jobs: Sequence[RunningJob],
        failures: list[tuple[RunningJob, list[Verdict]]],
    ) -> None:
        running = {_key(job): job for job in jobs}
        with self._database.writing() as connection:
            host_alerts = self._alert_context.lock(connection, host_id)
            for alert in host_alerts.open_alerts(JOB_ON_CPU):
                job = running.get(alert.pending[0])
                if not job or job.holds_gpu:
                    host_alerts.set_pending(alert, [], FIXED if job else FINISHED)
            for job, verdicts in failures:
                if not host_alerts.host.retired_at and _is_news(host_alerts, job):
                    new = _alert(host_alerts.host, job, verdicts)
                    new.simulated = host_alerts.is_simulated()
                    host_alerts.raise_alert(new, [_key(job)])


def _key(job: RunningJob) -> Key:
    return hosts.sanitise(job.environment), hosts.sanitise(job.user), str(job.process_id)


def _hid_the_gpus(job: RunningJob) -> bool:
    """Return True if the job hid the GPUs. An index that names none is a mistake, not a choice."""
    first = job.variables.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    return not (first[:1].isdigit() or first.startswith(("GPU-", "MIG-")))


def _unusable(job: RunningJob, judged: JudgedSnapshot) -> list[Verdict]:
    """Return the verdicts on the job's frameworks that can use none of the host's GPUs."""

    def fails(verdict: Verdict) -> bool:
        # An add-on's fault does not keep its framework off the GPU, and a CPU build never tries.
        own = [finding for finding in verdict.findings if not finding.distribution]
        statuses = {finding.status for finding in own}
        return bool(verdict.gpu) and "broken" in statuses and "cpu-only" not in statuses

    # A framework can be told to use the CPU, as with JAX_PLATFORMS.
    wanted = [f for f in job.frameworks if job.variables.get(f"{f.upper()}_PLATFORMS") != "cpu"]
    by_framework = judged.by_environment.get(job.environment, {})
    loaded = [on_gpus for name, on_gpus in by_framework.items() if name in wanted]
    return [verdict for on_gpus in loaded if all(map(fails, on_gpus)) for verdict in on_gpus]


def _is_news(host_alerts: HostAlerts, job: RunningJob) -> bool:
    """Return False if the job has an open or accepted alert, or its user has enough of them."""
    key = _key(job)
    of_user = [
        a.pending[0] for a in host_alerts.open_alerts(JOB_ON_CPU) if a.pending[0][1] == key[1]
    ]
    if key in of_user or len(of_user) >= MAX_OPEN_FOR_A_USER:
        return False
    ended_while_it_ran = select(alerts.c.body).where(
        alerts.c.host_id == host_alerts.host.id,
        alerts.c.kind == JOB_ON_CPU,
        alerts.c.ended_at > time.time() - (job.age_seconds if job.age_seconds < 1e9 else 0),
    )
    ended = map(Alert.FromString, host_alerts.connection.scalars(ended_while_it_ran))
    return not any((a.process_id, a.resolution) == (job.process_id, ACCEPTED) for a in ended)


def _alert(host: HostRow, job: RunningJob, verdicts: list[Verdict]) -> Alert:
    name = host.environment_labels.get(job.environment, job.environment)
    verdicts = copy.deepcopy(verdicts)
    for verdict in verdicts:
        verdict.host, verdict.host_id, verdict.environment_name = host.label, host.id, name
        # Mail and silences go by this, and a shared environment's owner is not who loses the night.
        verdict.owner = hosts.sanitise(job.user)
    cause = next(f for f in verdicts[0].findings if f.status == "broken" and not f.distribution)
    minutes = counted(max(int(job.busy_seconds // 60), 1), "minute")
    return Alert(
        kind=JOB_ON_CPU,
        summary=f"Process {job.process_id} in {name} has run on the CPU for {minutes}. "
        + cause.summary,
        verdicts=verdicts,
        process_id=job.process_id,
    )
