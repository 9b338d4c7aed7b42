"""One running server: its two ports and its background work."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import grpc
from sqlalchemy.exc import SQLAlchemyError

from gpufleet_proto.agent_pb2_grpc import add_AgentServiceServicer_to_server
from gpufleet_proto.fleet_pb2_grpc import add_FleetServiceServicer_to_server
from gpufleet_proto.tokens import MAX_MESSAGE_BYTES, join_address, split_address
from gpufleet_server import addresses
from gpufleet_server.alerts import queries, silent
from gpufleet_server.alerts.ledger import Ledgers
from gpufleet_server.data_dir import DataDir
from gpufleet_server.fleet import Fleet
from gpufleet_server.heartbeats import Heartbeats
from gpufleet_server.ingest import review_again
from gpufleet_server.notify.channels import configured_channels
from gpufleet_server.notify.sender import Sender
from gpufleet_server.rpc.agent_service import AgentService
from gpufleet_server.rpc.fleet_service import FleetService
from gpufleet_server.settings import Groups, ServerSettings
from gpufleet_server.store.database import Database
from gpufleet_server.web.serving import serving_http

_GRPC_OPTIONS = [
    # Otherwise a second server would silently share the port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise calls that pile up during a stall are dropped as CANCELLED.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningServer:
    data_dir: DataDir
    database: Database
    grpc_address: str
    advertised: list[str]
    http_url: str

    @property
    def local_addresses(self) -> list[str]:
        return addresses.reaching(self.grpc_address)[:1]


@contextmanager
def running_server(settings: ServerSettings) -> Iterator[RunningServer]:
    groups = Groups(settings.tables.get("groups", {}))
    ledgers = Ledgers(configured_channels(settings, groups), groups)
    data_dir = DataDir(settings.data_dir)
    with ExitStack() as stack:
        database = data_dir.open_database(settings.database)
        stack.callback(database.close)
        fleet = Fleet(database, groups, settings.silent_after)
        heartbeats = Heartbeats(database, ledgers)
        stack.callback(_logging_failure, heartbeats.flush)
        reachable = [
            *settings.advertise,
            *addresses.reaching(settings.listen),
            *addresses.reaching(settings.http_listen),
        ]
        identity = data_dir.authority.server_identity(
            ["localhost", *(split_address(one)[0] for one in reachable)]
        )

        rpc = grpc.server(ThreadPoolExecutor(16, "rpc"), options=_GRPC_OPTIONS)
        add_AgentServiceServicer_to_server(AgentService(database, ledgers, heartbeats), rpc)
        add_FleetServiceServicer_to_server(FleetService(database, fleet, ledgers), rpc)
        grpc_address = _bind_grpc(rpc, settings.listen, identity)
        rpc.start()
        stack.callback(lambda: rpc.stop(grace=2).wait())
        advertised = list(settings.advertise) or addresses.reaching(grpc_address)
        http_url = stack.enter_context(
            serving_http(settings, fleet, data_dir, identity, advertised)
        )
        data_dir.record_start(advertised, settings.database)

        with database.reading() as connection:
            with_open_alerts = {alert.host_id for alert in queries.listed(connection)}
        for host_id in with_open_alerts:
            review_again(database, ledgers, host_id)
        stack.enter_context(_repeating(0.5, heartbeats.flush))
        sweep = partial(silent.sweep, fleet, ledgers, time.time())
        stack.enter_context(_repeating(min(settings.silent_after / 4, 15), sweep))
        for channel in ledgers.channels:
            sender = Sender(database, channel, settings.digest_window)
            stack.enter_context(_repeating(0.5, sender.send_what_is_due))
        yield RunningServer(data_dir, database, grpc_address, advertised, http_url)


def _bind_grpc(rpc: grpc.Server, listen: str, identity: tuple[bytes, bytes]) -> str:
    host, port = split_address(listen)
    try:
        port = rpc.add_secure_port(
            join_address(host, port), grpc.ssl_server_credentials([identity])
        )
    except RuntimeError:
        raise addresses.cannot_listen(listen, "--listen") from None
    return join_address(host, port)


@contextmanager
def _repeating(seconds: float, task: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def loop() -> None:
        while not stop.wait(seconds):
            if not _logging_failure(task):
                stop.wait(5)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(2)


def _logging_failure(task: Callable[[], None]) -> bool:
    try:
        task()
    except SQLAlchemyError as error:
        log.error("The database failed: %s", getattr(error, "orig", error))
        return False
    except Exception:
        log.exception("Background work failed, and will be tried again")
        return False
    return True
