"""The Compose file's own commands and settings, run without Docker.

They run in a network of their own, which has only loopback and knows each service's name. Folders
stand for volumes, and Debian's Prometheus and Alertmanager for their images. Grafana is not run.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.grafana import NAMES, committed
from tests.support.programs import missing, require
from tests.support.services import Process, wait_until
from tests.support.workstation import GPUFLEET

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy/compose"
HOST = "gpus.lab.example"
FILLED = re.sub(
    r"\$\{(\w+)(?::[?-]([^}]*))?\}",
    lambda match: HOST if match[1] == "GPUFLEET_HOST" else match[2],
    (FOLDER / "compose.yaml").read_text(),
)
SERVICES = yaml.safe_load(FILLED)["services"]
COPIES = [
    line.split()[1:]
    for line in (FOLDER / "Dockerfile").read_text().splitlines()
    if line.startswith("COPY ") and "--from" not in line
]


class Stack:
    def __init__(self, folder, started):
        self._folder, self._started = folder, started
        (folder / "hosts").write_text(f"127.0.0.1 localhost {HOST} {' '.join(SERVICES)}\n")
        unshare = [require("unshare"), "--net", "--mount"]
        if subprocess.run([*unshare, "true"]).returncode:
            missing("The right to make a network namespace")
        set_up = f"{require('ip')} link set lo up && mount --bind {folder}/hosts /etc/hosts"
        holder = started(
            Process(
                [*unshare, "sh", "-c", f"{set_up} && echo up && exec sleep 900"], folder / "net.log"
            )
        )
        wait_until(lambda: holder.output() == "up\n")
        self._inside = [require("nsenter"), f"--target={holder.popen.pid}", "--net", "--mount"]
        for *sources, target in (copy for copy in COPIES if copy[-1].startswith("/opt")):
            _copy(ROOT / sources[0], folder / "image" / target[1:])

    def files_of(self, service):
        """Return the service's root folder, with its volumes in place."""
        root = self._folder / "roots" / service
        for mount in SERVICES[service]["volumes"]:
            source, target = mount.split(":")[:2]
            place = root / target[1:]
            if place.exists():
                continue
            if source.startswith("."):
                _copy(FOLDER / source, place)
            else:
                (self._folder / source).mkdir(exist_ok=True)
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(self._folder / source)
        return root

    def _invocation(self, service, words):
        def moved(text):
            text = text.replace("/opt/", f"{self._folder}/image/opt/")
            own = r"(^|=)(?=/(etc|var|srv|prometheus|alertmanager)\b)"
            return re.sub(own, rf"\1{self.files_of(service)}", text)

        variables = {
            key: moved(value) for key, value in SERVICES[service].get("environment", {}).items()
        }
        variables |= {"PATH": f"{Path(GPUFLEET).parent}:/usr/bin", "HOME": str(self._folder)}
        return [*self._inside, *map(moved, words)], variables

    def start(self, service, *program):
        command, variables = self._invocation(service, [*program, *SERVICES[service]["command"]])
        return self._started(Process(command, self._folder / f"{service}.log", variables))

    def run(self, service, *words):
        command, variables = self._invocation(service, words or SERVICES[service]["command"])
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def get(self, url):
        """Return the body of the reply, even if its status is an error."""
        program = (
            "import ssl, sys, urllib.request as r\n"
            "try: reply = r.urlopen(sys.argv[1], context=ssl._create_unverified_context())\n"
            "except r.HTTPError as refusal: reply = refusal\n"
            "print(reply.read().decode())"
        )
        command = [*self._inside, sys.executable, "-c", program, url]
        return subprocess.run(command, env={}, capture_output=True, text=True).stdout


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, target)


@pytest.fixture
def stack(open_folder, started):
    return Stack(open_folder, started)


def test_the_image_is_built_from_all_that_the_package_needs():
    copied = {source for *sources, _ in COPIES for source in sources}
    assert all((ROOT / source).exists() for source in copied)
    packages = re.findall(
        r'^    "(\w+)/gpufleet_\w+",$', (ROOT / "pyproject.toml").read_text(), re.M
    )
    assert copied >= {*packages, "pyproject.toml", "README.md", "LICENSE", "docs"}
    assert packages


def test_only_what_asks_for_a_token_or_a_password_is_published():
    ports = [
        (name, port) for name, service in SERVICES.items() for port in service.get("ports", ())
    ]
    assert {name for name, port in ports if not port.startswith("127.0.0.1:")} == {"server"}
    assert {name for name, _ in ports} == {"server", "grafana"}


def test_prometheus_scrapes_the_server_over_tls_with_the_token_that_it_is_handed(stack):
    health_check = SERVICES["server"]["healthcheck"]["test"][1:]
    assert stack.run("server", *health_check).returncode == 1
    stack.start("server")
    stack.start("alertmanager", require("prometheus-alertmanager"))
    wait_until(lambda: stack.run("server", *health_check).returncode == 0)
    assert stack.run("hand-over").stderr == ""
    stack.start("prometheus", require("prometheus"))

    handed = stack.files_of("prometheus") / "etc/prometheus/gpufleet"
    assert {file.name for file in handed.iterdir()} == {"ca.pem", "metrics.token"}
    assert all(file.stat().st_mode & 0o004 for file in handed.iterdir())
    grafana = stack.files_of("grafana")
    password = grafana / SERVICES["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD__FILE"][1:]
    secrets = (handed / "metrics.token").read_text(), password.read_text()
    assert stack.run("hand-over").returncode == 0
    assert ((handed / "metrics.token").read_text(), password.read_text()) == secrets

    # A browser that follows a dashboard's link is asked for a token, not turned away.
    assert 'type="password"' in stack.get(f"https://{HOST}:7441/")

    # The documented way to add a workstation.
    join = stack.run("server", "gpufleet", "token", "create", "--json").stdout
    assert json.loads(join)["addresses"] == [f"{HOST}:7440"]
    places = ["--state-dir", "/var/agent", "--scan", str(handed), "--once"]
    joined = stack.run("server", "gpufleet", "agent", "--join", json.loads(join)["token"], *places)
    assert joined.returncode == 0, joined.stderr

    # A token that the server no longer takes is replaced.
    assert stack.run("server", "gpufleet", "token", "revoke", secrets[0]).returncode == 0
    assert stack.run("hand-over").returncode == 0
    assert (handed / "metrics.token").read_text() != secrets[0]

    provisioning = grafana / "etc/grafana/provisioning"
    (source,) = yaml.safe_load((provisioning / "datasources/gpufleet.yml").read_text())[
        "datasources"
    ]
    wait_until(
        lambda: "hostname" in stack.get(f"{source['url']}/api/v1/query?query=gpufleet_host_info")
    )
    assert "GpufleetServerDown" in stack.get(f"{source['url']}/api/v1/rules")
    flags = json.loads(stack.get(f"{source['url']}/api/v1/status/flags"))["data"]
    assert flags["web.external-url"] == f"http://localhost:3000/d/{committed('fleet')['uid']}"
    assert "http://alertmanager:9093/" in stack.get(f"{source['url']}/api/v1/alertmanagers")
    assert "admin" in stack.get("http://alertmanager:9093/api/v2/receivers")

    (provider,) = yaml.safe_load((provisioning / "dashboards/gpufleet.yml").read_text())[
        "providers"
    ]
    for name in NAMES:
        given = (grafana / provider["options"]["path"][1:] / f"{name}.json").read_text()
        shipped = json.dumps(committed(name)).replace(
            "http://localhost:7441", f"https://{HOST}:7441"
        )
        assert json.loads(given) == json.loads(shipped)
