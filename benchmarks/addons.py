"""`gpufleet check` of a real PyTorch environment with ten add-ons, beside importing them.

Both see the same stand-in driver and no network, and have their bytecode and a warm file cache.
Time and memory are measured as in `check`.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.homes import installed, station_with_two_gpus
from benchmarks.usage import MIB, Command, median, peak_memory_of, times_of
from tests.support.programs import require

# What to install, by what to import.
ADDONS = {
    "torchvision": "torchvision==0.21.0",
    "torchaudio": "torchaudio==2.6.0",
    "xformers.ops": "xformers==0.0.29.post3",
    "bitsandbytes": "bitsandbytes==0.46.0",
    "triton": "triton==3.2.0",
    "torchao": "torchao==0.9.0",
    "kornia": "kornia==0.8.0",
    "onnxruntime": "onnxruntime-gpu==1.22.0",
    "ctranslate2": "ctranslate2==4.6.0",
    "cupy": "cupy-cuda12x==13.4.1",
}
# Triton's own decorator needs a GPU.
_NO_AUTOTUNE = "import triton; triton.autotune = lambda *a, **k: lambda f: f"


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    requirements = ["torch==2.6.0", "numpy==1.26.4", "setuptools<80", *ADDONS.values()]
    environment = installed("benchmark-addons", *requirements)
    station = station_with_two_gpus(work)
    checked = " ".join(line for v in station.verdicts(environment) for line in v["checked"])
    assert "xformers" in checked, checked
    offline = [require("unshare"), "--map-root-user", "--net"]
    imports = f"{_NO_AUTOTUNE}\nimport torch, {', '.join(ADDONS)}"
    check: Command = [*offline, station.program, "check", environment]
    peer: Command = [*offline, environment / "bin/python", "-c", imports]
    subprocess.run(peer, env=station.variables, capture_output=True, check=True)
    rounds = [
        (times_of(check, station.variables), times_of(peer, station.variables))
        for _ in range(1 if quick else 7)
    ]
    ours, theirs = (median(list(times)) for times in zip(*rounds, strict=True))
    faster = theirs.wall / ours.wall
    yield Figure(
        "check of PyTorch and ten add-ons: time",
        str(ours),
        f"importing them: {theirs}, {faster:.1f} times as long",
        "a fifth",
        faster >= 5,
    )
    our_peak, their_peak = (peak_memory_of(argv, station.variables) for argv in (check, peer))
    yield Figure(
        "check of PyTorch and ten add-ons: memory",
        f"{our_peak / MIB:.0f} MiB",
        f"importing them: {their_peak / MIB:.0f} MiB, {their_peak / our_peak:.1f} times as much",
        "a fifth",
        their_peak >= 5 * our_peak,
    )
