"""The facts of a large fleet, as bytes, made quickly enough for the load to keep its pace.

A host has two GPUs of one of six models, one of that model's drivers, and ten environments. Each
holds one of 40 sets of packages, under the home of one of 2,000 users, with a name of its own.
"""

import random
import uuid
from functools import cache

from gpufleet_cli.demo import gpus
from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.described.snapshot import driver_of
from gpufleet_proto.facts_pb2 import Gpu, GpuReading, Snapshot
from tests.support.snapshots import environment

ENVIRONMENTS = 10
USERS = 2000
# That of `tensorflow[and-cuda]` as an agent reads it. The catalogue's own are smaller.
ENVIRONMENT_BYTES = 16_000

_FRAMEWORKS = [
    *(f"tensorflow[and-cuda]=={version}" for version in ("2.15.1", "2.17.1", "2.18.1", "2.19.0")),
    *(f"torch=={version}" for version in ("1.13.1", "2.0.1", "2.1.2", "2.2.2", "2.3.1", "2.4.1")),
    *(f"torch=={version}" for version in ("2.5.1", "2.6.0", "2.7.1", "2.8.0", "2.14.1")),
    *(f"jax[cuda12]=={version}" for version in ("0.4.30", "0.4.35", "0.5.3")),
    *("tensorflow==2.10.1", "tensorflow-cpu==2.17.1"),
]
SETS = [(package, python) for package in _FRAMEWORKS for python in ("3.10", "3.11")]
SETS[SETS.index(("tensorflow==2.10.1", "3.11"))] = ("tensorflow==2.10.1", "3.9")


class Workstation:
    def __init__(self, number: int) -> None:
        self.name = f"ws-{number:05}"
        self.rng = rng = random.Random(number)
        self.card = rng.choice(gpus.COMMON)
        self.driver = rng.choice(self.card.drivers)
        self.uuids = [f"GPU-{uuid.UUID(int=rng.getrandbits(128))}" for _ in range(2)]
        self.users = [f"user{rng.randrange(USERS):04}" for _ in range(3)]
        self.environments = [self._new_environment() for _ in range(ENVIRONMENTS)]

    def change(self) -> None:
        """Replace one environment with a new one."""
        self.environments[self.rng.randrange(ENVIRONMENTS)] = self._new_environment()

    def snapshot(self) -> bytes:
        host = Snapshot(
            host={"name": self.name, "os": "linux", "os_version": "Ubuntu 24.04 LTS"},
            gpus=map(self._gpu, range(2)),
            gpus_probe=READ,
            driver=driver_of(self.driver, None),
            system={"probe": READ},
            environments_probe=READ,
        )
        environments = (
            template(index).replace(b"userXXXX", user.encode()).replace(b"projectXXXXXX", name)
            for index, user, name in self.environments
        )
        # Protobuf merges concatenated messages.
        return b"".join([host.SerializeToString(), *environments])

    def readings(self) -> list[GpuReading]:
        return [self._reading(gpu, self.rng.random() < 0.5) for gpu in self.uuids]

    def _new_environment(self) -> tuple[int, str, bytes]:
        name = f"project{self.rng.randrange(10**6):06}".encode()
        return self.rng.randrange(len(SETS)), self.rng.choice(self.users), name

    def _gpu(self, slot: int) -> Gpu:
        return Gpu(
            probe=READ,
            listed_by_nvml=True,
            name=self.card.name,
            uuid=self.uuids[slot],
            compute_capability=self.card.capability,
            memory_bytes=self.card.gibibytes << 30,
            pci_address=f"0000:{slot + 1:02}:00.0",
        )

    def _reading(self, gpu: str, is_busy: bool) -> GpuReading:
        card, pick = self.card, self.rng.randint
        used = pick(2000, 9000) << 20 if is_busy else 5 << 20
        return GpuReading(
            uuid=gpu,
            utilisation_ratio=pick(60, 100) / 100 * is_busy,
            memory_used_bytes=used,
            memory_bytes_by_user={self.users[0]: used} if is_busy else {},
            compute_processes=int(is_busy),
            temperature_celsius=pick(30, 40) + 40 * is_busy,
            power_watts=card.watts[is_busy] - pick(0, 9000) / 1000,
            power_limit_watts=card.watts[1],
            fan_ratio=pick(30, 80) / 100,
            graphics_clock_mhz=card.graphics_mhz[is_busy],
            memory_clock_mhz=card.memory_mhz[is_busy],
            throttle_reasons=0,
            pcie_generation=card.pcie_generation if is_busy else 1,
            pcie_max_generation=card.pcie_generation,
            pcie_width=16,
            pcie_max_width=16,
            corrected_ecc_errors=0 if card.has_ecc else None,
            uncorrected_ecc_errors=0 if card.has_ecc else None,
        )


@cache
def template(index: int) -> bytes:
    package, python = SETS[index]
    built = environment("venvs/projectXXXXXX", package, owner="userXXXX", python=python)
    folder = built.folders.add(path=f"{built.sites[0].path}/other/lib", probe=READ)
    while built.ByteSize() < ENVIRONMENT_BYTES:
        name = f"libother{len(folder.libraries)}.so.1"
        needed = ["libdl.so.2", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6", "libc.so.6"]
        folder.libraries.add(name=name, path=f"{folder.path}/{name}", probe=READ, needed=needed)
    return Snapshot(environments=[built]).SerializeToString()
