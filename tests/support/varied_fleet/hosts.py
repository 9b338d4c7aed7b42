"""Hosts that differ as real ones do, each with ten environments of its own.

Every twentieth of the first thousand also mounts one shared home of 200. 15% have images, 35% a
toolkit, 4% run Windows, and 2% have a driver whose kernel module is of another version or absent.
"""

import random
import uuid
from functools import cache

from gpufleet_cli.demo import gpus
from gpufleet_compat.described.snapshot import driver_of
from gpufleet_proto.facts_pb2 import Gpu, Library, Probe, Snapshot
from tests.support.snapshots import READ
from tests.support.varied_fleet.environments import (
    new_environment,
    new_image,
    published_images,
    system_libraries,
)
from tests.support.varied_fleet.installs import SYSTEM

ENVIRONMENTS, USERS = 10, 2000
# Name, kernel and glibc.
_SYSTEMS = [
    ("Ubuntu 22.04.5 LTS", "5.15.0-{}-generic", "2.35"),
    ("Ubuntu 24.04.2 LTS", "6.8.0-{}-generic", "2.39"),
    ("Debian GNU/Linux 12 (bookworm)", "6.1.0-{}-amd64", "2.36"),
    ("Rocky Linux 9.5 (Blue Onyx)", "5.14.0-503.{}.1.el9_5.x86_64", "2.34"),
]
_PROCESSORS = [
    ("AMD Ryzen 9 5950X 16-Core Processor", 32),
    ("AMD Ryzen Threadripper PRO 5975WX 32-Cores", 64),
    ("AMD EPYC 7543 32-Core Processor", 128),
    ("13th Gen Intel(R) Core(TM) i9-13900K", 32),
    ("Intel(R) Core(TM) i7-9700K CPU @ 3.60GHz", 8),
    ("Intel(R) Xeon(R) W-2245 CPU @ 3.90GHz", 16),
]
# A real processor lists over a hundred.
_FLAGS = ["sse4_1", "sse4_2", "avx", "avx2", "fma", "f16c", *(f"flag{n}" for n in range(120))]
_BRANCHES = {
    "535": ("12.2", ["535.183.01", "535.216.03", "535.230.02"]),
    "550": ("12.4", ["550.120", "550.127.05", "550.144.03"]),
    "570": ("12.8", ["570.124.06", "570.133.07", "570.172.08"]),
    "580": ("13.0", ["580.65.06", "580.82.07", "580.95.05"]),
    "470": ("11.4", []),
}


@cache
def shared_home(size=200):
    rng = random.Random("shared")
    return [new_environment(rng, f"user{rng.randrange(40):04}") for _ in range(size)]


class VariedHost:
    """A host whose `driver` can be set, and whose `recipes` are its environments and images."""

    def __init__(self, number):
        self.number, self.name = number, f"ws-{number:05}"
        self.rng = rng = random.Random(number)
        self.os = "windows" if number % 25 == 13 else "linux"
        self.card = gpus.FOR_WINDOWS if self.os == "windows" else rng.choice(gpus.COMMON)
        self.driver = rng.choice(self.card.drivers)
        if self.os == "linux":
            self.driver = rng.choice(_BRANCHES[self.driver[:3]][1])
        # What is loaded, if that is not the driver's own module.
        self.kernel_module = {17: "525.147.05", 67: "none"}.get(number % 100)
        count = rng.choice([1, 2, 2, 2, 4])
        self.uuids = [f"GPU-{uuid.UUID(int=rng.getrandbits(128))}" for _ in range(count)]
        self.users = [f"user{rng.randrange(USERS):04}" for _ in range(3)]
        self.recipes = [self._new_environment() for _ in range(ENVIRONMENTS)]
        self.has_images = self.os == "linux" and number % 20 in (2, 9, 16)
        if self.has_images:
            self.recipes += rng.sample(published_images(), rng.randint(1, 3))
            self.recipes += [new_image(rng, user) for user in self.users[: rng.randint(0, 2)]]
        if number % 20 == 10 and number < 1000:
            self.recipes += shared_home()

    def change(self):
        """Replace one of its own environments with a new one."""
        self.recipes[self.rng.randrange(ENVIRONMENTS)] = self._new_environment()

    def snapshot(self):
        snapshot = self.without_environments()
        for recipe in self.recipes:
            kind = snapshot.image_environments if recipe.is_image else snapshot.environments
            kind.add().MergeFromString(recipe.serialised())
        return snapshot

    def without_environments(self):
        rng = random.Random(self.name)
        snapshot = Snapshot(
            host=self._computer(rng),
            gpus=map(self._gpu, range(len(self.uuids))),
            gpus_probe=READ,
            driver=driver_of(self.driver, self.kernel_module),
            environments_probe=READ,
            reads_distributions=True,
            reads_images=True,
            container_runtime={"probe": READ},
        )
        if self.os == "windows":
            snapshot.host.os_version, snapshot.host.kernel = "Windows 11 Pro 24H2", "10.0.26100"
            snapshot.system.probe.CopyFrom(READ)
        else:
            self._add_linux(snapshot, rng)
        return snapshot

    def _new_environment(self):
        return new_environment(self.rng, self.rng.choice(self.users), self.os)

    def _computer(self, rng):
        model, threads = rng.choice(_PROCESSORS)
        root, file_system = ("C:\\", "NTFS") if self.os == "windows" else ("/", "ext4")
        size = rng.choice([1, 2, 4, 8]) * 10**12 - rng.randrange(10**11)
        return {
            "probe": READ,
            "name": self.name,
            "os": self.os,
            "architecture": "x86_64",
            "cpu_model": model,
            "cpu_count": threads,
            "cpu_flags_probe": READ,
            "cpu_flags": _FLAGS[: 80 + len(model)],
            "memory_bytes": (rng.choice([32, 64, 128, 256, 512]) << 30) - rng.randrange(2 << 30),
            "disks": [{"mount_point": root, "file_system": file_system, "total_bytes": size}],
            "machine": {"serial_probe": READ, "serial": f"{rng.getrandbits(40):010X}"},
        }

    def _gpu(self, slot):
        return Gpu(
            probe=READ,
            listed_by_nvml=not self.kernel_module,
            name=self.card.name,
            uuid=self.uuids[slot],
            compute_capability=self.card.capability,
            memory_bytes=self.card.gibibytes << 30,
            pci_address=f"0000:{slot + 1:02}:00.0",
            **{"driver_model": "wddm"} if self.os == "windows" else {"bound_to": "nvidia"},
        )

    def _add_linux(self, snapshot, rng):
        host, driver = snapshot.host, snapshot.driver
        host.os_version, kernel, glibc = rng.choice(_SYSTEMS)
        host.kernel = kernel.format(rng.randrange(20, 60))
        cuda = rng.choices(["", "11.8", "12.1", "12.4", "12.8"], [65, 10, 8, 10, 7])[0]
        snapshot.system.CopyFrom(system_libraries(glibc, cuda))
        file = {"real_path": f"{SYSTEM}/libcuda.so.{self.driver}", "version": self.driver}
        libcuda = [
            Library(name=name, path=f"{SYSTEM}/{name}", probe=READ, **file)
            for name in ("libcuda.so.1", "libcuda.so")
        ]
        snapshot.system.cache.extend(libcuda)
        snapshot.system.folders.add(path=SYSTEM, probe=READ, libraries=libcuda)
        driver.library_folder = SYSTEM
        driver.module_probe.state = Probe.ABSENT if self.kernel_module == "none" else Probe.READ
        if not self.kernel_module:
            driver.module_version = self.driver
            if branch := _BRANCHES.get(self.driver[:3]):
                driver.max_cuda_version = branch[0]
        boot = snapshot.next_boot
        boot.probe.state = boot.module_probe.state = Probe.READ
        boot.kernel, boot.module_version = host.kernel, self.driver
        if self.has_images:
            programs = ["nvidia-container-runtime-hook", "nvidia-container-cli", "nvidia-ctk"]
            snapshot.container_runtime.programs.extend(programs)
            snapshot.container_runtime.docker_version = rng.choice(["26.1.4", "27.5.1", "28.1.1"])
            snapshot.container_runtime.cdi_specs.add(
                path="/var/run/cdi/nvidia.yaml",
                probe=READ,
                devices=["0", "all"],
                libcuda=file["real_path"],
                is_regenerated=True,
            )
