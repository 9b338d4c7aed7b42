"""Time `gpufleet explain` on a large training log, beside grep on the same file."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.usage import MIB, peak_memory_of

_RUNS = 3
_GREP = ["grep", "-c", "-i", "-E", "error|traceback|could not load|cudnn|out of memory"]
_START = """\
2025-03-01 09:15:02.114: I tensorflow/core/util/port.cc:153] oneDNN custom operations are on.
2025-03-01 09:15:04.870: W py_utils.cc:38] TF-TRT Warning: Could not find TensorRT
"""
_END = """\
E cuda_dnn.cc:522] Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.3.0.
Traceback (most recent call last):
  File "train.py", line 88, in <module>
    model.evaluate(images)
FailedPreconditionError: DNN library initialization failed.
"""


def write_log(path: Path, size: int) -> None:
    """Write progress lines that never repeat, occasional warnings, and a crash at the end."""
    numbers = random.Random(0)
    with path.open("w", encoding="utf-8") as log:
        written, step = log.write(_START), 0
        while written < size:
            step += 1
            written += log.write(
                f"\x1b[1m{step % 5000}/5000\x1b[0m [=====>....] {numbers.randrange(80, 140)}ms/step"
                f" - loss: {numbers.random():.4f} - mean_absolute_error: {numbers.random():.4f}\n"
            )
            if step % 2000 == 0:
                written += log.write("W Allocation of 9437184 exceeds 10% of free system memory.\n")
        log.write(_END)


def _quickest(command: list[str]) -> tuple[float, bytes]:
    """Return the best time and the output. With no pipe, grep would stop at its first match."""
    runs = []
    for _ in range(_RUNS):
        start, output = time.perf_counter(), subprocess.check_output(command)
        runs.append((time.perf_counter() - start, output))
    return min(runs)


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    megabytes = 5 if quick else 100
    gpufleet = str(Path(sys.executable).with_name("gpufleet"))
    with tempfile.TemporaryDirectory(dir=work) as folder:
        log = Path(folder, "train.log")
        write_log(log, megabytes * 10**6)
        command = [gpufleet, "explain", str(log), "--json"]
        seconds, output = _quickest(command)
        peak = peak_memory_of(command, os.environ) / MIB
        grep_seconds, _ = _quickest([*_GREP, str(log)])
    if json.loads(output)["findings"][0]["cause"] != "cudnn-too-old":
        sys.exit("explain missed the crash at the end of the log")
    yield Figure(
        f"explain, a log of {megabytes} MB",
        f"{seconds:.2f} s, {peak:.0f} MiB",
        f"grep: {grep_seconds:.2f} s",
    )
