"""One running server: its two ports and its background work."""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import grpc

from gpufleet_common import heap
from gpufleet_proto.fleet_pb2_grpc import add_FleetServiceServicer_to_server
from gpufleet_proto.tokens import MAX_MESSAGE_BYTES, join_address, split_address
from gpufleet_server.alerts import agent_silent, gpu_missing, job_on_cpu
from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.data_dir import DataDir, LastStart
from gpufleet_server.fleet.background_judging import BackgroundJudging
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.ingest.heartbeats import Heartbeats
from gpufleet_server.ingest.intake import Intake
from gpufleet_server.ingest.recheck_alerts import AlertRecheck
from gpufleet_server.ingest.usage import note_cards
from gpufleet_server.ingest.usage_calls import UsageCalls
from gpufleet_server.maintenance.retention import prune, seconds_between_prunings
from gpufleet_server.metrics.exporter import Exporter
from gpufleet_server.metrics.server_metrics import ServerMetrics
from gpufleet_server.metrics.status_series import StatusSeries
from gpufleet_server.notify.registry import configured_channels
from gpufleet_server.notify.sender import Sender
from gpufleet_server.rpc.agent_service import AgentService
from gpufleet_server.rpc.auth import Authoriser
from gpufleet_server.rpc.credential_cache import REFRESH_SECONDS, CredentialCache
from gpufleet_server.rpc.fleet_service import FleetService
from gpufleet_server.rpc.health_service import HealthService
from gpufleet_server.rpc.rate_limits import THREADS
from gpufleet_server.rpc.report_queue import ReportQueue
from gpufleet_server.runtime import addresses
from gpufleet_server.runtime.background import attempt, repeating
from gpufleet_server.security.pseudonyms import Privacy
from gpufleet_server.security.tls import Certificates
from gpufleet_server.settings import Groups, ServerSettings
from gpufleet_server.status.weekly import WeeklyMail
from gpufleet_server.store.database import Database
from gpufleet_server.web.access import hostname_of
from gpufleet_server.web.serving import serving_http

GRPC_OPTIONS = [
    # Otherwise a second server would silently share the port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise heartbeats bring pings that measure the link's bandwidth.
    ("grpc.http2.bdp_probe", 0),
    # Otherwise calls that pile up during a stall are dropped as CANCELLED.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
]


@dataclass(frozen=True)
class RunningServer:
    data_dir: DataDir
    database: Database
    grpc_address: str
    advertised: list[str]
    http_url: str

    @property
    def local_addresses(self) -> list[str]:
        return addresses.reachable_addresses(self.grpc_address)[:1]


@contextmanager
def running_server(settings: ServerSettings) -> Iterator[RunningServer]:
    groups = Groups(settings.tables.get("groups", {}))
    channels = configured_channels(settings, groups)
    data_dir = DataDir(settings.data_dir)
    certificates = Certificates(settings, data_dir.authority, data_dir.path, _host_names(settings))
    privacy = Privacy(data_dir.alias_key if settings.hide_users else None)
    alert_context, metrics = AlertContext(channels, groups, privacy), ServerMetrics()
    # A full collection walks the whole fleet, and holds up every call meanwhile.
    gc.set_threshold(20_000, 20, 100)
    heap.share_one_heap()
    allow_many_connections()
    with ExitStack() as stack:
        database = data_dir.open_database(settings.database)
        stack.callback(database.close)
        data_dir.warn_of_a_second_ca(database)
        stack.enter_context(database.watched())
        fleet = Fleet(database, groups, settings.silent_after, privacy)
        stack.callback(fleet.verdicts.pool.close)
        jobs = job_on_cpu.JobMonitor(
            database, alert_context, settings.cpu_job_after, fleet.verdicts
        )
        heartbeats = Heartbeats(database, alert_context, jobs)
        stack.callback(attempt, partial(heartbeats.usage.store, everything=True))
        stack.callback(attempt, heartbeats.flush)

        rpc = grpc.server(ThreadPoolExecutor(THREADS, "rpc"), options=GRPC_OPTIONS)
        credential_cache = CredentialCache(database, fleet.row_cache)
        guard, health = (
            Authoriser(database, metrics, credential_cache),
            HealthService(rpc, database),
        )
        queue, intake = ReportQueue(heartbeats), Intake(database, alert_context, fleet.verdicts)
        usage = UsageCalls(database, fleet.row_cache)
        agents = AgentService(guard, database, queue, intake, heartbeats, usage, settings.advertise)
        agents.add_to(rpc)
        service = FleetService(guard, database, fleet, alert_context)
        add_FleetServiceServicer_to_server(service, rpc)
        grpc_address = _bind_grpc(rpc, settings.listen, certificates)
        rpc.start()
        stack.callback(lambda: rpc.stop(grace=2).wait())
        stack.callback(health.close)
        advertised = list(settings.advertise) or addresses.reachable_addresses(grpc_address)
        metrics.registry.register(StatusSeries(fleet))
        exporter = Exporter(fleet, metrics, [channel.name for channel in channels])
        http_url = stack.enter_context(
            serving_http(settings, fleet, exporter, certificates, advertised, service)
        )
        data_dir.record_start(LastStart(advertised, settings.database, http_url))

        recheck = AlertRecheck(database, alert_context, fleet.verdicts)
        attempt(recheck.resume)
        sweep_seconds = min(settings.silent_after / 4, 15)
        # Each is (seconds between runs, task).
        tasks: list[tuple[float, Callable[[], object]]] = [
            (0.5, heartbeats.flush),
            (0.5, health.refresh),
            (REFRESH_SECONDS, credential_cache.refresh),
            # So that no query has much to catch up with.
            (1, fleet.catch_up),
            (0.2, BackgroundJudging(fleet).resume),
            (5, fleet.verdicts.pool.stop_if_idle),
            (3600, fleet.verdicts.forget_unused),
            (sweep_seconds, agent_silent.SilentAgentMonitor(fleet, alert_context).sweep),
            (sweep_seconds, partial(gpu_missing.sweep, fleet, alert_context)),
            (1, jobs.sweep),
            (2, heartbeats.usage.store),
            (2, partial(note_cards, database)),
            (sweep_seconds, WeeklyMail(fleet, channels).sweep),
            (0.5, recheck.resume),
        ]
        if keep := settings.keep_history:
            tasks.append((seconds_between_prunings(keep), partial(prune, database, keep)))
        for channel in channels:
            sender = Sender(database, channel, settings.digest_window, fleet.pseudonymised_alert)
            tasks.append((0.5, sender.send_what_is_due))
        for seconds, task in tasks:
            stack.enter_context(repeating(seconds, task))
        yield RunningServer(data_dir, database, grpc_address, advertised, http_url)


def _host_names(settings: ServerSettings) -> list[str]:
    reachable = [
        *settings.advertise,
        *addresses.reachable_addresses(settings.listen),
        *addresses.reachable_addresses(settings.http_listen),
    ]
    return [
        "localhost",
        *map(hostname_of, settings.http_host),
        *(split_address(address)[0] for address in reachable),
    ]


def allow_many_connections() -> None:
    """Raise the limit on open files, usually 1,024, since each agent keeps a connection."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def _bind_grpc(rpc: grpc.Server, listen: str, certificates: Certificates) -> str:
    host, port = split_address(listen)
    try:
        port = rpc.add_secure_port(join_address(host, port), certificates.grpc_credentials())
    except RuntimeError:
        raise addresses.cannot_listen(listen, "--listen") from None
    return join_address(host, port)
