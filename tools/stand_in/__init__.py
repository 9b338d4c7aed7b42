"""A stand-in for NVIDIA's driver, compiled from driver.c. Put its folder on LD_LIBRARY_PATH."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.model.versions import release_tuple

HANGS, DRIVER_NOT_LOADED, GPU_IS_LOST, VERSION_MISMATCH = -1, 9, 15, 18
RESET_REQUIRED, UNKNOWN_ERROR = 16, 999
MINGW = "x86_64-w64-mingw32-gcc"


@dataclass(frozen=True)
class Process:
    pid: int
    # Negative where the driver cannot tell, as under WDDM.
    memory_bytes: int
    # As nvidia-smi shows it: "C" computes, "G" draws, "C+G" does both.
    kind: str = "C"


@dataclass(frozen=True)
class Card:
    name: str = "NVIDIA GeForce RTX 3060"
    capability: str = "8.6"
    slot: int = 1
    error: int = 0
    # Negative for a card that has no ECC.
    ecc_errors: int = -1
    # Readings and behaviour, by the names in driver.c. The card refuses what is left out.
    values: Mapping[str, int] = field(default_factory=lambda: {"celsius": 41}, hash=False)
    processes: Sequence[Process] = ()
    # Its serial, part_number and vbios.
    texts: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def uuid(self) -> str:
        return f"GPU-00000000-0000-0000-0000-{self.slot:012}"

    @property
    def address(self) -> str:
        return f"0000:{self.slot:02x}:00.0"


class StandInDriver:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def install(
        self, version: str = "580.95.05", cards: Sequence[Card] = (Card(),), init_result: int = 0
    ) -> None:
        self.set_state(version, cards, init_result)
        self._install_libraries(version)

    def set_state(self, version: str, cards: Sequence[Card], init_result: int = 0) -> None:
        """Change what the driver answers, and leave its libraries alone."""
        major, minor = release_tuple(nvidia.newest_cuda(version) or "13.0")
        lines = [f"driver {version} {major * 1000 + minor * 10} {init_result}"]
        for card in cards:
            lines.append(
                f"gpu {card.capability.replace('.', ' ')} {12 << 30} 0000{card.address} "
                f"{card.uuid} {card.error} {card.ecc_errors} {card.name}"
            )
            lines += [f"value {name} {value}" for name, value in card.values.items()]
            lines += [f"text {name} {text}" for name, text in card.texts.items()]
            lines += [f"process {p.kind} {p.pid} {p.memory_bytes}" for p in card.processes]
        self._replace("state", "\n".join(lines).encode() + b"\n")

    def wakings(self) -> list[str]:
        """Return the address of each card that NVML has attached to since the last call."""
        return self._take_log("wakings")

    def starts(self) -> list[str]:
        """Return the address of each stopped card that NVML has started since the last call."""
        return self._take_log("starts")

    def _take_log(self, name: str) -> list[str]:
        log = self.folder / name
        addresses = log.read_text().split() if log.exists() else []
        log.write_text("")
        return [address[4:] for address in addresses]

    def _install_libraries(self, version: str) -> None:
        """Install as a package would: files named for the release, and links to them."""
        for stem, part in (("libnvidia-ml.so", _nvml(version)), ("libcuda.so", "-DCUDA")):
            library = _compiled("gcc", f"{stem}.1", part, "-fPIC", f"-Wl,-soname,{stem}.1", "-ldl")
            self._replace(f"{stem}.{version}", library)
            (self.folder / "new").symlink_to(f"{stem}.{version}")
            (self.folder / "new").replace(self.folder / f"{stem}.1")

    def _replace(self, name: str, content: bytes) -> None:
        (self.folder / "new").write_bytes(content)
        (self.folder / "new").replace(self.folder / name)


class WindowsStandInDriver(StandInDriver):
    """A stand-in driver whose folder is System32, or NVSMI for an old driver."""

    def _install_libraries(self, version: str) -> None:
        for name, part in (("nvml.dll", _nvml(version)), ("nvcuda.dll", "-DCUDA")):
            self._replace(name, _compiled(MINGW, name, part, "-static-libgcc"))


def _nvml(version: str) -> str:
    """Return the flag for NVML's API level. Old drivers lack the later versions of some calls."""
    return f"-DNVML={1 if nvidia.branch_of(version) < 450 else 2}"


@cache
def _compiled(compiler: str, name: str, *flags: str) -> bytes:
    source = Path(__file__).with_name("driver.c")
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, name)
        subprocess.run([compiler, "-shared", "-o", library, source, *flags], check=True)
        return library.read_bytes()
