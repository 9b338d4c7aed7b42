"""Heartbeats, gathered in memory and written in batches. Losing a batch loses only readings."""

import math
import threading
import time

from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.errors import InputError
from gpufleet_proto.limits import MAX_GPUS
from gpufleet_server.alerts import agent_silent, gpu_fault, readings
from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.alerts.job_on_cpu import JobMonitor
from gpufleet_server.ingest.heartbeat_usage import HeartbeatUsage
from gpufleet_server.ingest.reports import last_running
from gpufleet_server.store import hosts as host_store
from gpufleet_server.store.database import Database
from gpufleet_server.store.heartbeats import Beat, save
from gpufleet_server.store.hosts import HostRow

MAX_BYTES = 512 << 10
MAX_XID_SERIES = 64
_MAX_INTERVAL_SECONDS = 24 * 3600


class Heartbeats:
    def __init__(self, database: Database, alert_context: AlertContext, jobs: JobMonitor) -> None:
        self._jobs, self.usage = jobs, HeartbeatUsage(database)
        self._database = database
        self._alert_context = alert_context
        self._waiting: dict[str, Beat] = {}
        self._contacts: set[str] = set()
        self._lock = threading.Lock()
        self._flushing = threading.Lock()

    def take(self, host: HostRow, beat: HeartbeatRequest) -> bool:
        """Record a heartbeat. Return True if the server's Snapshot differs from the agent's."""
        interval = beat.interval_seconds if math.isfinite(beat.interval_seconds) else 0
        stored = Beat(
            host.id,
            time.time(),
            float(min(max(interval, 0), _MAX_INTERVAL_SECONDS)),
            readings.readings_to_store(host, beat),
            last_running(host.last_running, beat.activity, host.environment_labels),
        )
        if affects_alerts(host, beat):
            self._write_now(beat, stored)
        else:
            with self._lock:
                self._waiting[host.id] = stored
        self._jobs.note(host, beat)
        self.usage.note(host, beat)
        return bool(host.digest != beat.digest)

    def note_contact(self, host_id: str) -> None:
        """Record that a host has called, though nothing that it sent was taken."""
        with self._lock:
            self._contacts.add(host_id)

    def goodbye(self, host_id: str, reason: str) -> None:
        self.flush()
        with self._database.writing() as connection:
            alerts = self._alert_context.lock(connection, host_id)
            agent_silent.record_contact(alerts, goodbye=host_store.sanitise(reason) or "shutdown")

    def flush(self) -> None:
        with self._flushing:
            with self._lock:
                batch, self._waiting = self._waiting, {}
                contacts, self._contacts = self._contacts, set()
            if batch:
                with self._database.writing() as connection:
                    save(connection, list(batch.values()))
            if contacts:
                with self._database.writing() as connection:
                    host_store.mark_seen(connection, contacts)

    def _write_now(self, beat: HeartbeatRequest, stored: Beat) -> None:
        columns = stored._asdict()
        host_id = columns.pop("id")
        with self._lock:
            self._waiting.pop(host_id, None)
        with self._database.writing() as connection:
            alerts = self._alert_context.lock(connection, host_id)
            host = alerts.host
            gpu_fault.evaluate_heartbeat(alerts, beat)
            origin = host_store.origin_columns(beat.origin) | {"hardware_id": host.hardware_id}
            host_store.change(
                connection, host_id, goodbye=None, **origin, **columns, **_xid_columns(host, beat)
            )


def check_limits(beat: HeartbeatRequest) -> None:
    if beat.ByteSize() > MAX_BYTES or len(beat.readings) > MAX_GPUS:
        raise InputError(f"A heartbeat may have {MAX_BYTES:,} bytes and {MAX_GPUS} GPUs.")


def _xid_columns(host: HostRow, beat: HeartbeatRequest) -> dict[str, object]:
    """Return the updated XID counts. An event sent again after a lost reply counts once."""
    counted = readings.last_counted_record(host, beat)
    totals = {(address, xid): (count, last) for address, xid, count, last in host.xids or ()}
    new = readings.new_events(host, beat)
    for event in new:
        key = host_store.sanitise(event.pci_address), event.xid
        totals[key] = totals.pop(key, (0, 0))[0] + 1, time.time()
    return {
        "xids": [[*key, *total] for key, total in totals.items()][-MAX_XID_SERIES:],
        "kernel_record": min(max([counted, *(event.record for event in new)]), 1 << 62),
    }


def affects_alerts(host: HostRow, beat: HeartbeatRequest) -> bool:
    """Return True if the heartbeat may change an alert, and so must be stored before the reply."""
    is_new_boot = host.boot_id != host_store.sanitise(beat.origin.boot_id)
    return bool(
        host.goodbye or is_new_boot or beat.xid_events or readings.new_ecc_errors(host, beat)
    )
