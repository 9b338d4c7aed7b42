"""Real server processes, and ways to inject faults."""

import os
import select
import shutil
import socket
import subprocess
import threading
import time
import urllib.error
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import grpc
import psycopg
from grpc_health.v1 import health_pb2, health_pb2_grpc

from gpufleet._internal.rpc import ask
from gpufleet_common.connection import ServerConnection
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import ServerError
from gpufleet_proto.tokens import decode_token, split_address
from gpufleet_server.data_dir import DataDir
from gpufleet_server.store import snapshots
from tests.support.lab import Host
from tests.support.programs import missing, require, require_root
from tests.support.services import TOKENS, Process, Server, free_address, get, wait_until
from tests.support.snapshots import snapshot

WORKING, BROKEN = "550.120", "470.256.02"


class RealServer(Server):
    """A server process that, like a Lab, takes reports from hosts in the test's process."""

    def __init__(self, station, *flags, database=None, address=None, ca=None):
        self.station, self.data, self.database = station, station.folder / "server", database
        self.address, self.http, self._admin = address or free_address(), free_address(), None
        self._hosts = []
        TOKENS[self.http] = lambda: self.admin
        if ca:
            shutil.copytree(ca, self.data / "ca")
        places = ["--data-dir", self.data, "--listen", self.address, "--http-listen", self.http]
        command = [station.program, "server", *places, *flags]
        command += ["--database", database] if database else []
        Process.__init__(self, command, station.folder / "server.log", station.variables)

    def start(self):
        starts = self.output().count("Agents connect to") if self.log.exists() else 0
        Process.start(self)
        wait_until(
            lambda: (
                self.popen.poll() is not None or self.output().count("Agents connect to") > starts
            )
        )
        assert self.popen.poll() is None, self.output()

    def close(self):
        for host in self._hosts:
            host.close()
        super().close()

    def opened(self):
        return closing(DataDir(self.data).open_database(self.database))

    def token(self, role="join"):
        folder = DataDir(self.data)
        with self.opened() as database:
            return folder.create_token(database, role, folder.last_start()[0])

    def host(self, *reports):
        self._hosts.append(Host(self, self.station.folder / f"agent-{len(self._hosts)}"))
        return self._hosts[-1].report(*reports)

    def admin_command(self, *arguments):
        return self.station.run(*arguments, "--data-dir", self.data)

    def alerts(self):
        return ask(self.admin, "ListAlerts", pb.ListAlertsRequest(ended_since=0))

    def steps(self, host):
        with self.opened() as database:
            return steps_in(database, host.state.identity.host_id)

    def healthz(self):
        try:
            return 200, get(f"http://{self.http}/healthz").strip()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode().strip()

    def serving(self, token, service=""):
        """Return the gRPC health status. The token gives only the address and the CA."""
        with closing(ServerConnection(decode_token(token))) as link, link.calling() as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            try:
                status = health_pb2_grpc.HealthStub(channel).Check(request, 20).status
            except grpc.RpcError as error:
                return error.code().name
        return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


def step(number, *environments, driver=WORKING, **facts):
    """Return a Snapshot numbered by its kernel, so that it can be recognised once stored."""
    numbered = snapshot(*environments, driver=driver, **facts)
    numbered.host.kernel = str(number)
    return numbered


def stored(database, host_id):
    with database.reading() as connection:
        ids = snapshots.newest_ids(connection, host_id, 1 << 30)
        return [snapshots.load(connection, snapshot_id) for snapshot_id in reversed(ids)]


def steps_in(database, host_id):
    return [int(row.report.snapshot.host.kernel) for row in stored(database, host_id)]


def reaches(host, *reports):
    """Return True if the server takes the reports now. If not, they wait in the host's queue."""
    try:
        return bool(host.report(*reports) if reports else host.beat() or True)
    except ServerError:
        return False


def distinct(bodies):
    """Return the webhook bodies without repeats, as a receiver would keep them."""
    return list({(body["id"], body["state"]): body for body in bodies}.values())


class Proxy:
    """A TCP proxy that can be cut. It then drops bytes silently, as a real partition does."""

    def __init__(self, target):
        self.target, self.is_cut, self.callers = target, False, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._is_closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._is_closed = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self.callers.append(time.monotonic())
                threading.Thread(target=self._carry, args=(near,), daemon=True).start()

    def _carry(self, near):
        with near, suppress(OSError), socket.create_connection(split_address(self.target)) as far:
            has_lost_bytes = False
            while not self._is_closed:
                for side in select.select([near, far], [], [], 0.2)[0]:
                    if not (data := side.recv(1 << 16)):
                        return
                    has_lost_bytes |= self.is_cut
                    if not has_lost_bytes:
                        (far if side is near else near).sendall(data)


@contextmanager
def small_disk(folder, size="16m"):
    require_root()
    folder.mkdir(parents=True)
    mount = [require("mount"), "-t", "tmpfs", "-o", f"size={size},mode=700", "none", folder]
    if subprocess.run(mount).returncode:
        missing("the right to mount")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    try:
        yield
    finally:
        (disk / "ballast").unlink()


def sql(url, statement):
    with closing(psycopg.connect(url, autocommit=True)) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def postgresql_stopped(url):
    ((folder,),) = sql(url, "SHOW data_directory")
    programs = Path(Path(folder, "postmaster.opts").read_text().split()[0]).parent

    def pg_ctl(*arguments):
        command = [programs / "pg_ctl", "-D", folder, "-l", f"{folder}/log", "-w", *arguments]
        user = "postgres" if os.geteuid() == 0 else None
        subprocess.run(command, user=user, cwd=folder, check=True, capture_output=True)

    pg_ctl("-m", "fast", "stop")
    try:
        yield
    finally:
        # Unlike "start", it takes the options of the last start.
        pg_ctl("restart")
