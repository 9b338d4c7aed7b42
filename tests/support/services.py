"""Real processes on loopback, stopped by their ids."""

import json
import random
import signal
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from collections import deque
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import require

RULES = Path(__file__).parents[2] / "dashboards/prometheus/rules.yml"
# By HTTP address, a function that gives a token of the gpufleet server there.
TOKENS = {}

_reservations = deque()
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition, seconds=180):
    """Return the condition's first true result. The limit only keeps a test from hanging."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except OSError as error:
            result = error
        assert time.monotonic() < deadline, f"never came true; last gave {result!r}"
        time.sleep(0.2)


def free_address():
    """Return an address that stays free while a slow server starts or restarts.

    The system gives out no port below 32768 by itself. The UDP port of the same number is held
    for a while, which keeps the tests in other processes from choosing it.
    """
    for port in random.SystemRandom().sample(range(20000, 32768), 100):
        with suppress(OSError), ExitStack() as stack:
            reservation = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            _reservations.append(stack.pop_all())
            if len(_reservations) > 50:
                _reservations.popleft().close()
            TOKENS.pop(address := f"127.0.0.1:{port}", None)
            return address
    raise OSError("No port is free.")


def signed(url, headers):
    """Add the server's token, unless the headers hold credentials. None leaves a header out."""
    parts = urllib.parse.urlsplit(url)
    needs_token = parts.netloc in TOKENS and parts.path != "/healthz"
    if needs_token and not {"Authorization", "Cookie"} & headers.keys():
        headers = {**headers, "Authorization": f"Bearer {TOKENS[parts.netloc]()}"}
    return {name: value for name, value in headers.items() if value is not None}


def get(url, seconds=20, **headers):
    headers = signed(url, headers)
    with _direct.open(urllib.request.Request(url, headers=headers), timeout=seconds) as reply:
        return reply.read().decode()


class Process:
    def __init__(self, command, log, variables=None):
        self.command, self.log, self.variables = list(map(str, command)), log, variables
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                self.command, env=self.variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        try:
            return self.popen.wait(30)
        finally:
            self.popen.kill()

    def close(self):
        self.stop(signal.SIGKILL)


class Server(Process):
    def __init__(self, station, *flags, command="server"):
        self.station, self.data = station, station.folder / "server"
        self.address, self.http = free_address(), free_address()
        paths = ["--data-dir", self.data, "--listen", self.address, "--http-listen", self.http]
        log = station.folder / "server.log"
        super().__init__([station.program, command, *paths, *flags], log, station.variables)
        self._admin = None
        TOKENS[self.http] = lambda: self.admin

    def start(self):
        super().start()
        wait_until(lambda: self.popen.poll() is not None or get(f"http://{self.http}/healthz"))
        assert self.popen.poll() is None, self.output()

    def token(self, role="join"):
        done = self.station.run("token", "create", "--data-dir", self.data, "--role", role)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @property
    def admin(self):
        self._admin = self._admin or self.token("admin")
        return self._admin

    def ask(self, *arguments):
        return self.station.json(*arguments, GPUFLEET_TOKEN=self.admin)

    def run(self, *arguments):
        return self.station.run(*arguments, GPUFLEET_TOKEN=self.admin)

    def series(self, name):
        return labels_of(get(f"http://{self.http}/metrics"), name)

    def statuses(self):
        return {
            row["environment"]: row["status"] for row in self.series("gpufleet_environment_status")
        }


def labels_of(exposition, name):
    families = text_string_to_metric_families(exposition)
    return [
        sample.labels for family in families for sample in family.samples if sample.name == name
    ]


class Agent(Process):
    def __init__(self, station, token, *flags):
        paths = ["--state-dir", station.folder / "agent", "--scan", station.home]
        command = [station.program, "agent", *paths, "--join", token, *flags]
        super().__init__(command, station.folder / "agent.log", station.variables)


class Receiver:
    """Records webhooks. If `status` is not 200, it answers with that and drops them."""

    def __init__(self):
        self.bodies, self.status, self.refused = [], 200, 0
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = receiver.status
                if status == 200:
                    receiver.bodies.append(body)
                else:
                    receiver.refused += 1
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def wait_for(self, count):
        wait_until(lambda: len(self.bodies) >= count)
        return self.bodies

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def scrape_configs(folder, targets, token=None):
    """Return the shipped scrape configs for these servers, by default with the first's token."""
    (job,) = yaml.safe_load(RULES.with_name("prometheus.yml").read_text())["scrape_configs"]
    (folder / job["authorization"]["credentials_file"]).write_text(token or TOKENS[targets[0]]())
    return [{**job, "static_configs": [{"targets": targets}]}]


class Prometheus(Process):
    def __init__(self, folder, target, alertmanager=None, interval="1s", token=None):
        self.address = free_address()
        settings = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [str(RULES)],
            "scrape_configs": scrape_configs(folder, [target], token),
        }
        if alertmanager:
            settings["alerting"] = {
                "alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]
            }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
        flags = [
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/tsdb",
            f"--web.listen-address={self.address}",
            "--rules.alert.resend-delay=1s",
        ]
        super().__init__([require("prometheus"), *flags], folder / "prometheus.log")

    def query(self, expression):
        url = f"http://{self.address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        rows = json.loads(get(url))["data"]["result"]
        return [{**row["metric"], "value": float(row["value"][1])} for row in rows]

    def wait_for(self, expression):
        return wait_until(lambda: self.query(expression))


class Alertmanager(Process):
    def __init__(self, folder, webhook):
        self.address = free_address()
        settings = {
            "route": {"receiver": "test", "group_wait": "1s", "group_interval": "1s"},
            "receivers": [
                {"name": "test", "webhook_configs": [{"url": webhook, "send_resolved": True}]}
            ],
        }
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(settings))
        flags = [
            f"--config.file={folder}/alertmanager.yml",
            f"--storage.path={folder}/alertmanager",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]
        super().__init__([require("prometheus-alertmanager"), *flags], folder / "alertmanager.log")
