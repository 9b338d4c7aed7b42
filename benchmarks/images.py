"""Images: the time to judge a large one, and the idle daemon's cost with many.

The large one is a SIF with Apptainer's gzip, at the quickest level to write. It holds a real
TensorFlow with its CUDA and Python, and further copies of that CUDA up to 10 GB. The peer is
`unsquashfs` on every core. If the disk lacks room for the result, that is discarded, which makes
the peer faster.

The daemon has its default settings, a real server and 50 distinct images of that TensorFlow in a
Docker store. With --quick, a small made-up PyTorch stands in, and the first target does not apply.
"""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.homes import TENSORFLOW, installed, station_with_two_gpus
from benchmarks.usage import MIB, cpu_seconds, median, resident_bytes, times_of
from tests.image_oracle import real_root
from tests.support.images import SIF_SYSTEM_AT, DockerStore, sif, torch_tree
from tests.support.programs import require, require_root
from tests.support.services import Process, Server, wait_until
from tests.support.workstation import Workstation


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    require_root()
    station = station_with_two_gpus(work)
    with tempfile.TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        if quick:
            tree = torch_tree(folder / "tree")
        else:
            tree = real_root(installed("benchmark-tensorflow", TENSORFLOW), folder / "tree")
        yield _idle(station, tree, folder, quick)
        yield _large(station, tree, folder, quick)


def _large(station: Workstation, tree: Path, folder: Path, quick: bool) -> Figure:
    (cuda,) = tree.glob("opt/venv/lib/*/site-packages/nvidia")
    (copies := tree / "usr/share").mkdir(exist_ok=True)
    while (size := _bytes_in(tree)) < (2e6 if quick else 10e9):
        subprocess.run(["cp", "-al", cuda, tempfile.mkdtemp(dir=copies)], check=True)
    options = ["-no-hardlinks", "-no-duplicates", "-Xcompression-level", "1"]
    image = sif(tree, folder / "large.sif", *options)
    assert {verdict["status"] for verdict in station.verdicts(image)} == {"ok"}
    ours = median(
        [times_of([station.program, "check", image], station.variables) for _ in range(3)]
    )
    has_room = shutil.disk_usage(folder).free > 2 * size
    output = ["-d", str(folder / "unpacked")] if has_room else ["-f", "-pf", "/dev/null"]
    started = time.perf_counter()
    unpack = [require("unsquashfs"), "-offset", str(SIF_SYSTEM_AT), *output, str(image)]
    subprocess.run(unpack, check=True, stdout=subprocess.DEVNULL)
    peer = time.perf_counter() - started
    return Figure(
        f"check of a SIF that holds {size / 1e9:.3g} GB",
        str(ours),
        f"unsquashfs{'' if has_room else ', writing nothing'}: {peer:.1f} s",
        "" if quick else "a tenth",
        None if quick else 10 * ours.wall <= peer,
    )


def _bytes_in(tree: Path) -> int:
    return int(subprocess.check_output(["du", "-sb", "--count-links", tree]).split()[0])


def _idle(station: Workstation, tree: Path, folder: Path, quick: bool) -> Figure:
    count, seconds = 50, 30 if quick else 600
    docker = DockerStore(folder / "docker")
    base = docker.add_layer(tree)
    for number in range(count):
        (own := folder / f"layer{number}").mkdir()
        docker.add(f"lab/image{number}:1", base, own)
    with ExitStack() as stack:
        server = stack.enter_context(closing(Server(station)))
        command = [station.program, "agent", "--join", server.token(), "--scan", docker.store]
        command += ["--state-dir", station.folder / "agent"]
        agent = Process(command, station.folder / "agent.log", station.variables)
        stack.enter_context(closing(agent))
        wait_until(lambda: len(server.series("gpufleet_environment_info")) == count, 900)
        time.sleep(5)
        before = cpu_seconds(agent.popen.pid)
        time.sleep(seconds)
        share = (cpu_seconds(agent.popen.pid) - before) / seconds
        memory = resident_bytes(agent.popen.pid) / MIB
    return Figure(
        f"idle daemon with {count} images, {seconds} s",
        f"{share:.2%} of a core and {memory:.0f} MiB, after {before:.0f} s of CPU to read them",
        "",
        "under 1%",
        share < 0.01,
    )
