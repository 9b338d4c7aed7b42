"""What `gpufleet run` adds to the start of a job, beside the import of its framework.

The guarded job is `python -V train.py`, which is judged in full and ends at once, so its difference
from the same command alone is gpufleet's. Times are medians of whole processes, run in turn.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.homes import installed, station_with_two_gpus
from benchmarks.usage import Times, median, times_of
from tests.support.trees import write


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    return compare(installed("benchmark-torch", "torch==2.6.0", "numpy"), work, 1 if quick else 9)


def compare(environment: Path, work: Path, rounds: int) -> Iterator[Figure]:
    station, python = station_with_two_gpus(work), environment / "bin/python"
    script = write(station.home / "train.py", "import torch\n")
    empty = [python, "-V", script]
    guarded = [station.program, "run", "--", *empty]
    done = station.run(*guarded[1:])
    assert (done.returncode, done.stderr) == (0, ""), done
    commands = {"cold": guarded, "warm": guarded, "empty": empty, "import": [python, script]}
    runs: dict[str, list[Times]] = {name: [] for name in commands}
    for _ in range(rounds):
        shutil.rmtree(station.home / ".cache")
        for name, command in commands.items():
            runs[name].append(times_of(command, station.variables))
    times = {name: median(each) for name, each in runs.items()}
    for name, what in (("warm", "run"), ("cold", "run, the first time after a change")):
        added = Times(*(a - b for a, b in zip(times[name], times["empty"], strict=True)))
        share = added.wall / times["import"].wall
        peer = f"import torch: {times['import']}, of which that is {share:.0%}"
        target = ("a fifth", share <= 0.2) if name == "warm" else ("", None)
        yield Figure(f"{what}: time added", str(added), peer, *target)
