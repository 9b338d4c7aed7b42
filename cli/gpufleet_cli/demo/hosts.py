"""Realistic simulated workstations, built from the catalogue."""

import random
import time
import uuid

from gpufleet_cli.demo import gpus, roles
from gpufleet_cli.demo.images import add_images
from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.snapshot import driver_of
from gpufleet_proto.facts_pb2 import Probe, Site, Snapshot

_DAY = 86400
_TODAY = int(time.time()) // _DAY * _DAY
_SPECIAL_CARDS = {
    roles.LAPTOP: gpus.LAPTOP,
    roles.WINDOWS: gpus.FOR_WINDOWS,
    roles.NEWEST_CARD: gpus.NEWEST,
}
_GPU_COUNTS = {
    **dict.fromkeys(_SPECIAL_CARDS, 1),
    roles.RUNS_HOT: 2,
    roles.FAILING_MEMORY: 4,
    roles.NO_GPU: 0,
}
# Processor, threads and GiB.
_DESKTOPS = [
    ("AMD Ryzen 9 5950X 16-Core Processor", 32, 64),
    ("13th Gen Intel(R) Core(TM) i9-13900K", 32, 128),
    ("Intel(R) Xeon(R) W-2245 CPU @ 3.90GHz", 16, 64),
]
_SPECIAL_COMPUTERS = {
    roles.LAPTOP: ("13th Gen Intel(R) Core(TM) i7-13700H", 20, 32),
    roles.FAILING_MEMORY: ("AMD EPYC 7543 32-Core Processor", 64, 512),
}

# Name, Python and packages.
_Stack = tuple[str, str, str]
_VISION = ("vision", "3.11", "tensorflow[and-cuda]==2.18.1")
_DIFFUSION = ("diffusion", "3.11", "torch==2.5.1")
_SPEECH = ("speech", "3.10", "tensorflow[and-cuda]==2.15.1")
_TEACHING = ("teaching", "3.11", "tensorflow-cpu==2.17.1")
_NEWEST = ("newest", "3.12", "torch==2.14.1")
_COMMON = [
    _DIFFUSION,
    _SPEECH,
    ("proteins", "3.12", "jax[cuda12]==0.4.35"),
    ("language", "3.12", "torch==2.7.1"),
]
_RARE = [("thesis", "3.9", "tensorflow==2.10.1"), _TEACHING, _NEWEST]
_SPECIAL_STACKS = {
    roles.WINDOWS: [("diffusion", "3.11", "torch==2.5.1+cu124"), _TEACHING],
    roles.NEWEST_CARD: [_VISION, _SPEECH, _NEWEST],
    roles.UNREADABLE_ENVIRONMENT: [_VISION, _DIFFUSION],
    roles.NO_GPU: [_TEACHING],
    roles.STALE_ADDON: [_VISION, ("detection", "3.11", "torch==2.6.0 torchvision==0.21.0")],
}


def simulated_host(number: int) -> Snapshot:
    """Return a host's Snapshot. The same number always gives the same host."""
    rng = random.Random(number)
    card = _SPECIAL_CARDS.get(number, gpus.COMMON[(number - 1) % len(gpus.COMMON)])
    gpu_count = _GPU_COUNTS.get(number, rng.choice([1, 1, 2]))
    snapshot = Snapshot(
        gpus_probe=READ if gpu_count else Probe(state=Probe.ABSENT),
        environments_probe=READ,
        reads_distributions=True,
        reads_images=True,
        driver=driver_of(rng.choice(card.drivers) if gpu_count else "none", None),
    )
    snapshot.system.probe.CopyFrom(READ)
    _describe_computer(snapshot, number, rng)
    for slot in range(gpu_count):
        snapshot.gpus.add(
            probe=READ,
            listed_by_nvml=True,
            name=card.name,
            uuid=f"GPU-{uuid.UUID(int=rng.getrandbits(128))}",
            compute_capability=card.capability,
            memory_bytes=card.gibibytes << 30,
            pci_address=f"0000:{slot + 1:02}:00.0",
            driver_model="wddm" if number == roles.WINDOWS else None,
        )
    rare = [_RARE[number // 4 % len(_RARE)]] if number % 4 == 3 else []
    usual = [_VISION, *rng.sample(_COMMON, rng.randint(1, 2)), *rare]
    for stack in _SPECIAL_STACKS.get(number, usual):
        _add_environment(snapshot, stack, rng)
    if number in roles.WITH_IMAGES:
        add_images(snapshot, _TODAY)
    if number == roles.UNREADABLE_ENVIRONMENT:
        snapshot.environments.add(
            path="/nfs/user05/venvs/survey",
            owner="user05",
            kind="venv",
            probe=Probe(state=Probe.UNREADABLE, detail="Permission denied"),
        )
        snapshot.not_scanned.add(path="/var/lib/containerd", reason="its images are not scanned")
    return snapshot


def _describe_computer(snapshot: Snapshot, number: int, rng: random.Random) -> None:
    host = snapshot.host
    host.probe.CopyFrom(READ)
    host.name, host.simulated, host.architecture = roles.name_of(number), True, "x86_64"
    host.os, host.os_version, host.kernel = (
        ("windows", "Windows 11 Pro 24H2", "10.0.26100")
        if number == roles.WINDOWS
        else ("linux", "Ubuntu 24.04 LTS", "6.8.0-51-generic")
    )
    host.cpu_model, host.cpu_count, gibibytes = _SPECIAL_COMPUTERS.get(
        number, rng.choice(_DESKTOPS)
    )
    host.memory_bytes = gibibytes << 30
    root, file_system = ("C:\\", "NTFS") if host.os == "windows" else ("/", "ext4")
    host.disks.add(mount_point=root, file_system=file_system, total_bytes=2 * 10**12)


def _add_environment(snapshot: Snapshot, stack: _Stack, rng: random.Random) -> None:
    name, python, packages_text = stack
    os, owner = snapshot.host.os, f"user{rng.randint(1, 12):02}"
    home, interpreter, packages = (
        ("C:/Users", "Scripts/python.exe", "Lib/site-packages")
        if os == "windows"
        else ("/home", "bin/python", f"lib/python{python}/site-packages")
    )
    path = f"{home}/{owner}/venvs/{name}"
    environment = snapshot.environments.add(
        path=path,
        owner=owner,
        kind="venv",
        probe=READ,
        python_version=python,
        last_changed=_TODAY - rng.randint(_DAY, 200 * _DAY),
    )
    environment.interpreter.path = f"{path}/{interpreter}"
    site = environment.sites.add(path=f"{path}/{packages}", role=Site.OWN)
    resolve(PackageLines(packages_text.split()), os, python).apply_to(environment, site)
