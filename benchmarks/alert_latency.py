"""Seconds from the exit of a real `pip install` to the alert, with default settings.

The peer is the same alert on its way through Prometheus, at the shipped 15 s intervals, to an
Alertmanager that waits 1 s to group.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.figures import Figure
from tests.support.services import Agent, Alertmanager, Prometheus, Receiver, Server, wait_until
from tests.support.trees import Env, cudnn_wheel, pack_wheel
from tests.support.workstation import Workstation


def _seconds(folder: Path, rounds: int) -> dict[str, list[float]]:
    station = Workstation(folder).install_driver()
    subprocess.run([sys.executable, "-m", "venv", station.home / "env"], check=True)
    env = Env(station.home / "env", "{}.{}".format(*sys.version_info)).tensorflow().pip_cuda()
    with ExitStack() as stack:
        direct, paged = (stack.enter_context(closing(Receiver())) for _ in range(2))
        server = stack.enter_context(closing(Server(station, "--webhook", direct.url)))
        manager = stack.enter_context(closing(Alertmanager(folder, paged.url)))
        stack.enter_context(closing(Prometheus(folder, server.http, manager.address, "15s")))
        stack.enter_context(closing(Agent(station, server.token())))
        wait_until(server.statuses)
        routes = {"gpufleet's webhook": direct, "Prometheus and Alertmanager": paged}
        seconds: dict[str, list[float]] = {name: [] for name in routes}
        for step, cudnn in enumerate(["9.1.0.70", "9.3.0.75"] * rounds):
            # So that the install does not always end at the same point of a polling interval.
            time.sleep(random.Random(step).uniform(0, 4))
            wheel = pack_wheel(folder, cudnn_wheel(cudnn))
            pip = [env.path / "bin/python", "-m", "pip", "install", "-q", "--no-index", wheel]
            subprocess.run(pip, check=True)
            exited = time.monotonic()
            for name, receiver in routes.items():
                receiver.wait_for(step + 1)
                if step % 2 == 0:
                    seconds[name].append(time.monotonic() - exited)
    return seconds


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        Path(folder).chmod(0o755)
        ours, theirs = _seconds(Path(folder), 1 if quick else 5).values()
    summaries = (
        f"median {statistics.median(runs):.1f} s, slowest {max(runs):.1f} s"
        for runs in (ours, theirs)
    )
    yield Figure(
        "from pip's exit to the webhook",
        next(summaries),
        f"through Prometheus: {next(summaries)}",
        "15 s",
        max(ours) <= 15,
    )
