"""A server inside the test's process, and hosts that report made-up facts to it over real TLS."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg

from gpufleet._internal.rpc import ask
from gpufleet_agent.daemon.reporter import Reporter
from gpufleet_agent.daemon.state import State
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.fleet_pb2 import ListAlertsRequest
from gpufleet_proto.tokens import decode_token
from gpufleet_server.runtime.pool import Pool
from gpufleet_server.server import running_server
from gpufleet_server.settings import ServerSettings
from tests.support.programs import require
from tests.support.services import TOKENS, free_address, get, labels_of


class Lab:
    def __init__(self, folder, **settings):
        self.folder, self._hosts = folder, []
        self._settings = {
            "data_dir": folder / "server",
            "listen": free_address(),
            "http_listen": "127.0.0.1:0",
            # Hosts send no heartbeats by themselves, and a lab may last as long as its module.
            "silent_after": 3000,
            **settings,
        }
        self.start()
        self.admin = self.token("admin")

    def start(self):
        self._running = ExitStack()
        self.server = self._running.enter_context(running_server(ServerSettings(**self._settings)))
        TOKENS[self.server.http_url.partition("://")[2]] = lambda: self.admin

    def restart(self, **settings):
        self._settings |= settings
        self._running.close()
        for host in self._hosts:
            host.reporter.close()
        self.start()

    def close(self):
        for host in self._hosts:
            host.close()
        self._running.close()

    def token(self, role, **limits):
        server = self.server
        return server.data_dir.create_token(server.database, role, server.advertised, **limits)

    @property
    def next_folder(self):
        return self.folder / f"agent-{len(self._hosts)}"

    def host(self, *snapshots, **origin):
        self._hosts.append(Host(self, self.next_folder, **origin))
        return self._hosts[-1].report(*snapshots)

    def ask(self, method, request):
        return ask(self.admin, method, request)

    def alerts(self):
        """Return open and ended alerts, unordered."""
        return self.ask("ListAlerts", ListAlertsRequest(ended_since=0))

    def states(self):
        return sorted((alert.kind, alert.resolution or alert.state) for alert in self.alerts())

    def metrics(self):
        return get(f"{self.server.http_url}/metrics")

    def series(self, name):
        return labels_of(self.metrics(), name)


class Host:
    def __init__(self, lab, folder, boot_id="first", hardware_id=None):
        self.state = State(folder)
        self.boot(boot_id, decode_token(lab.token("join")), hardware_id)
        self.reporter.enrol_if_new("new")

    def boot(self, boot_id, join=None, hardware_id=None):
        self.reporter = Reporter(self.state, boot_id, hardware_id or self.state.folder.name, join)

    def report(self, *snapshots, transactions=()):
        for snapshot in snapshots:
            self.latest = TimedSnapshot(snapshot, transactions)
            self.beat()
        return self

    def beat(self, **fields):
        self.reporter.send(self.latest, HeartbeatRequest(**fields))

    def close(self):
        self.reporter.close()
        self.state.close()


@contextmanager
def postgresql(durable=False):
    """Run PostgreSQL, and yield a function that creates a database and returns its URL."""
    programs = Path(require("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))).parent
    folder, port = tempfile.mkdtemp(prefix="gpufleet-postgresql-"), free_address().partition(":")[2]
    # It refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)

    def run(program, *arguments):
        subprocess.run(
            [programs / program, "-D", folder, *arguments],
            user=user,
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def new_database():
        name, url = f"test_{os.urandom(4).hex()}", f"postgresql://postgres@127.0.0.1:{port}"
        with closing(psycopg.connect(f"{url}/postgres", autocommit=True)) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{url}/{name}"

    run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync")
    run(
        "pg_ctl",
        "-l",
        f"{folder}/log",
        "-w",
        "-o",
        f"{'' if durable else '-F'} -h 127.0.0.1 -p {port} -k {folder}",
        "start",
    )
    try:
        yield new_database
    finally:
        run("pg_ctl", "-m", "immediate", "stop")
        shutil.rmtree(folder)


def without_workers(monkeypatch):
    """Judge in this process, whatever else is under way. A worker would not see what is patched."""
    monkeypatch.setattr(Pool, "_in_workers", lambda _pool, function, items: map(function, items))
    monkeypatch.setattr(Pool, "in_worker", lambda *_: None)
