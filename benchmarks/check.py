"""`gpufleet check` of one real TensorFlow environment, beside two other ways to ask.

The peers are `import tensorflow` with a listing of its GPUs, and `env-doctor check` with that
TensorFlow on its path. All three see the same stand-in driver and no network, and have their
bytecode and a warm file cache. Time is the median of whole processes, run in turn. Memory is the
peak of what a process and its children have resident, a shared library counted once, in a run of
its own.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.homes import LIST_GPUS, TENSORFLOW, installed, station_with_two_gpus
from benchmarks.usage import MIB, Command, median, peak_memory_of, times_of
from tests.support.programs import require

ENV_DOCTOR = "env-doctor==0.3.5"


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    environment = installed("benchmark-tensorflow", TENSORFLOW)
    (site,) = environment.glob("lib/python*/site-packages")
    doctor = installed("benchmark-env-doctor", ENV_DOCTOR) / "bin/env-doctor"
    station = station_with_two_gpus(work)
    assert {verdict["status"] for verdict in station.verdicts(environment)} == {"ok"}
    # env-doctor would otherwise fetch its tables.
    offline = [require("unshare"), "--map-root-user", "--net"]
    commands: dict[str, Command] = {
        "check": [*offline, station.program, "check", environment],
        "import tensorflow": [*offline, environment / "bin/python", "-c", LIST_GPUS],
        "env-doctor": [*offline, "env", f"PYTHONPATH={site}", doctor, "check"],
    }
    for name, command in commands.items():
        done = subprocess.run(command, env=station.variables, capture_output=True, text=True)
        assert "2.18.1" in done.stdout or (name == "import tensorflow" and not done.returncode), (
            done
        )
    rounds = [
        {name: times_of(command, station.variables) for name, command in commands.items()}
        for _ in range(1 if quick else 7)
    ]
    times = {name: median([run[name] for run in rounds]) for name in commands}
    memory = {name: peak_memory_of(argv, station.variables) for name, argv in commands.items()}
    for peer in ("import tensorflow", "env-doctor"):
        faster, smaller = times[peer].wall / times["check"].wall, memory[peer] / memory["check"]
        yield Figure(
            "check of one environment: time",
            str(times["check"]),
            f"{peer}: {times[peer]}, {faster:.1f} times as long",
            "10 times faster",
            faster >= 10,
        )
        yield Figure(
            "check of one environment: memory",
            f"{memory['check'] / MIB:.0f} MiB",
            f"{peer}: {memory[peer] / MIB:.0f} MiB, {smaller:.1f} times as much",
            "a tenth",
            smaller >= 10,
        )
