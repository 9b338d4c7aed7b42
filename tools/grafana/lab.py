"""The demo lab and a Prometheus that scrapes it, on loopback."""

import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import click

_SHIPPED = Path(__file__).parents[2] / "dashboards/prometheus"
_GPUFLEET = Path(sys.executable).with_name("gpufleet")
_CONFIG = """webhook = "http://{prometheus}/refuses"
[groups]
room-1 = ["demo-0*"]
room-2 = ["demo-1*"]
"""
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Lab:
    server: subprocess.Popen[bytes]
    scraper: subprocess.Popen[bytes]
    page: str
    token: str
    prometheus: str

    def wait_for(self, query: str, seconds: int = 600) -> None:
        url = f"{self.prometheus}/api/v1/query?query={quote(query)}"
        if not _wait(url, self.scraper, b'"value"', seconds):
            raise click.ClickException(f"Prometheus never gave a result for {query}.")

    def answers(self, url: str) -> bool:
        """Return whether an address on gpufleet's page leads somewhere."""
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {self.token}"})
        with suppress(OSError), _direct.open(request, timeout=60):
            return True
        return False


@contextmanager
def demo_lab(folder: Path, hosts: int, scrape_seconds: int) -> Iterator[Lab]:
    """Run the lab, and Prometheus with the shipped settings. Their logs go in `folder`."""
    page, prometheus = _free_address(), _free_address()
    data = ["--data-dir", folder / "server"]
    settings = shutil.copytree(_SHIPPED, folder / "prometheus") / "prometheus.yml"
    text = settings.read_text().replace("127.0.0.1:7441", page)
    settings.write_text(text.replace("scrape_interval: 15s", f"scrape_interval: {scrape_seconds}s"))
    with ExitStack() as stack:

        def start(name: str, *command: object) -> subprocess.Popen[bytes]:
            log = stack.enter_context((folder / f"{name}.log").open("wb"))
            process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        def token(role: str) -> str:
            command = [_GPUFLEET, "token", "create", "--role", role, *data]
            return subprocess.check_output([*map(str, command)], text=True).strip()

        places = ["--listen", _free_address(), "--http-listen", page, "--scan", settings.parent]
        # So that the panels for groups and for failed notifications have something to show.
        config = folder / "gpufleet.toml"
        config.write_text(_CONFIG.format(prometheus=prometheus))
        places += ["--config", config]
        server = start("gpufleet", _GPUFLEET, "up", "--demo", hosts, *data, *places)
        if not _wait(f"http://{page}/healthz", server):
            log = (folder / "gpufleet.log").read_text()
            raise click.ClickException(f"The demo lab did not start:\n{log}")
        settings.with_name("metrics.token").write_text(token("metrics"))
        flags = [f"--config.file={settings}", f"--storage.tsdb.path={folder}/tsdb"]
        scraper = start("prometheus", "prometheus", *flags, f"--web.listen-address={prometheus}")
        yield Lab(server, scraper, f"http://{page}", token("admin"), f"http://{prometheus}")


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def _wait(
    url: str, process: subprocess.Popen[bytes], wanted: bytes = b"", seconds: int = 600
) -> bool:
    """Return whether the process gave this answer before it ended, or the time was up."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and process.poll() is None:
        with suppress(OSError), _direct.open(url, timeout=30) as reply:
            if wanted in reply.read():
                return True
        time.sleep(1)
    return False
