"""A busy workstation for the agent's benchmarks: real environments, in full homes.

Each environment is a hard-linked copy of one real `tensorflow[and-cuda]` install, as conda and uv
make theirs.
The accounts exist only in a mount namespace of the benchmark's own, which takes root.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.usage import Times, median, times_of
from tests.agent.hardware.test_readings import FULL
from tests.support.programs import require, require_root
from tests.support.services import Process, Server, wait_until
from tests.support.trees import write
from tests.support.wine import cached, uv
from tests.support.workstation import Workstation

TENSORFLOW = "tensorflow[and-cuda]==2.18.1"
LIST_GPUS = "import tensorflow as tf; assert len(tf.config.list_physical_devices('GPU')) == 2"
USERS = 5
_FIRST_UID = 61001
_LOCATIONS = ("venvs/{}", "projects/{}/.venv", ".virtualenvs/{}", "work/2026/{}/env", "{}")


def installed(name: str, *requirements: str, bytecode: bool = True) -> Path:
    """Return a cached venv that holds the requirements."""

    def make(folder: Path) -> None:
        uv("venv", "--relocatable", "--python", sys.executable, folder)
        uv("pip", "install", "--python", folder, *["--compile-bytecode"] * bytecode, *requirements)

    return Path(cached(name, " ".join([*requirements, sys.version]), make))


def station_with_two_gpus(work: Path) -> Workstation:
    """Return a workstation with a stand-in driver, and this machine's libraries and /proc."""
    folder = Path(tempfile.mkdtemp(prefix="station-", dir=work))
    station = Workstation(folder).install_driver(cards=[FULL, replace(FULL, slot=2)])
    del station.variables["GPUFLEET_HOST_ROOT"]
    # Or TensorFlow would look for a cloud's metadata service.
    station.variables["NO_GCE_CHECK"] = "true"
    return station


@cache
def tensorflow_import(work: Path) -> Times:
    """Time `import tensorflow` and a listing of its GPUs: the median of three, after a first."""
    python = installed("benchmark-tensorflow", TENSORFLOW) / "bin/python"
    command = [require("unshare"), "--map-root-user", "--net", python, "-c", LIST_GPUS]
    variables = station_with_two_gpus(work).variables
    subprocess.run(command, env=variables, capture_output=True, check=True)
    return median([times_of(command, variables) for _ in range(3)])


class BusyWorkstation:
    """Homes full of environments and files, built once and shared by a run's benchmarks."""

    def __init__(self, work: Path, quick: bool) -> None:
        require_root()
        self.environments, self.files = (5, 10_000) if quick else (50, 500_000)
        self.tensorflow = installed("benchmark-tensorflow", TENSORFLOW)
        self.folder = work / f"homes-{self.environments}"
        self.homes = self.folder / "home"
        if not (self.folder / "passwd").exists():
            self._fill()
        self.exclude = [f"/{name}" for name in os.listdir("/") if name != "home"]

    def inside(self, *command: str | Path) -> list[str | Path]:
        """Wrap the command so that it sees these homes as /home, and their owners as accounts."""
        binds = 'mount --bind "$0/passwd" /etc/passwd; mount --bind "$0/home" /home; exec "$@"'
        return [require("unshare"), "--mount", "sh", "-ec", binds, self.folder, *command]

    def start_agent(self, station: Workstation, server: Server, *flags: str) -> Process:
        """Start an agent, and wait until the server has its first report."""
        paths = [
            "--state-dir",
            station.folder / "agent",
            *(f"--exclude={p}" for p in self.exclude),
        ]
        command = self.inside(station.program, "agent", "--join", server.token(), *paths, *flags)
        agent = Process(command, station.folder / "agent.log", station.variables)
        try:
            wait_until(lambda: len(server.series("gpufleet_environment_info")) == self.environments)
        except BaseException:
            agent.close()
            raise
        return agent

    def _fill(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        accounts = ["root:x:0:0::/nonexistent:/bin/bash"]
        for number in range(USERS):
            name, uid = f"user{number + 1:02}", _FIRST_UID + number
            home = self.homes / name
            shutil.copytree("/etc/skel", home)
            _add_projects(home, self.files // USERS, random.Random(number))
            for index in range(self.environments // USERS):
                environment = home / _LOCATIONS[index % len(_LOCATIONS)].format(f"tf{index}")
                environment.parent.mkdir(parents=True, exist_ok=True)
                self._copy_tensorflow(environment)
            subprocess.run(
                ["find", home, "-type", "d", "-exec", "chown", f"{uid}:{uid}", "{}", "+"],
                check=True,
            )
            accounts.append(f"{name}:x:{uid}:{uid}::/home/{name}:/bin/bash")
        write(self.folder / "passwd", "\n".join([*accounts, ""]))

    def _copy_tensorflow(self, to: Path) -> None:
        if self.tensorflow.stat().st_dev != self.folder.stat().st_dev:
            self.tensorflow = Path(shutil.copytree(self.tensorflow, self.folder / "tf", True))
        subprocess.run(["cp", "-al", self.tensorflow, to], check=True)
        # The link may lead into root's home, where the owner could not read it.
        (to / "bin/python").unlink()
        shutil.copy(sys.executable, to / "bin/python")


def _add_projects(home: Path, files: int, rng: random.Random) -> None:
    """Add files: half in source trees, 10 to a folder and up to 6 deep; half 500 to a folder."""
    parents = [home / "projects", home / "work"]
    for number in range(files // 2 // 10):
        folder = rng.choice(parents) / f"part{number}"
        _add_files(folder, 10)
        if len(folder.relative_to(home).parts) < 6:
            parents.append(folder)
    for number in range(files // 2 // 500):
        _add_files(home / f"data/set{number % 4}/train/class{number}", 500)


def _add_files(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    for number in range(count):
        os.mknod(f"{folder}/sample_{number:05}.dat", 0o644)
