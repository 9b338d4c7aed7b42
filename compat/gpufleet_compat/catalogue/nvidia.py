"""What NVIDIA's drivers, toolkits and cuDNN releases support. `os` is "linux" or "windows"."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Literal

from gpufleet_compat.catalogue.data_files import Row, json_file, verified
from gpufleet_compat.model.versions import (
    Numbers,
    dotted,
    is_older,
    minor_of,
    prefix_matches,
    release_tuple,
)

XidNeed = Literal["nothing", "restart-program", "reset", "hardware"]


@dataclass(frozen=True)
class Architecture:
    name: str
    first_branch: int
    last_branch: int | None
    # "proprietary", "open" or "either".
    module: str
    verified: bool


def _rows(table: str) -> list[Row]:
    rows: list[Row] = json_file("nvidia.json")[table]["rows"]
    return rows


def _within(version: str, row: Row) -> bool:
    return not is_older(version, row["first"]) and not (
        row["last"] and is_older(row["last"], version)
    )


def toolkits() -> list[str]:
    """Return every CUDA release, oldest first."""
    return [row["cuda"] for row in _rows("toolkit_drivers")]


@lru_cache(maxsize=512)
def paired_driver(cuda: str, os: str) -> str | None:
    """Return the driver released with a toolkit: the oldest that can compile its PTX."""
    return next(
        (row[os] for row in _rows("toolkit_drivers") if prefix_matches(row["cuda"], cuda)), None
    )


@lru_cache(maxsize=512)
def minimum_driver(cuda: str, os: str) -> str | None:
    """Return the oldest driver that runs a toolkit's machine code (one per major from CUDA 11)."""
    floors: list[str] = [
        row[os] for row in _rows("driver_floors") if prefix_matches(row["cuda"], cuda)
    ]
    return min(filter(None, [*floors, paired_driver(cuda, os)]), key=release_tuple, default=None)


def branches(*, verified_only: bool = False) -> list[int]:
    """Return every driver branch, oldest first."""
    return [row["branch"] for row in _rows("driver_branches") if verified(row) or not verified_only]


@lru_cache(maxsize=512)
def branch_of(driver: str) -> int:
    """Return a driver's branch: 535 for Windows' 537.13. Beyond the table, it is the major."""
    major = (*release_tuple(driver), 0)[0]
    known = branches()
    return max(b for b in known if b <= major) if known[0] <= major < known[-1] + 5 else major


@lru_cache(maxsize=512)
def newest_cuda(driver: str) -> str | None:
    branch = branch_of(driver)
    return next((row["cuda"] for row in _rows("driver_branches") if row["branch"] == branch), None)


@lru_cache(maxsize=128)
def architecture(capability: str) -> Architecture | None:
    for row in _rows("architectures"):
        if capability in row["capabilities"]:
            return Architecture(
                row["name"], row["first_branch"], row["last_branch"], row["module"], verified(row)
            )
    return None


def capability_of_pci_device(device_id: int) -> str | None:
    for row in filter(verified, _rows("pci_ranges")):
        if int(row["first"], 16) <= device_id <= int(row["last"], 16):
            return str(row["capability"])
    return None


@lru_cache(maxsize=128)
def ptxas_range(capability: str) -> tuple[str, str | None] | None:
    """Return the first and the last toolkit that can compile for a GPU."""
    rows = [row for row in _rows("ptxas_targets") if row["capability"] == capability]
    return (rows[0]["first"], rows[0]["last"]) if rows else None


@lru_cache(maxsize=512)
def cudnn_floor(cudnn: str, cuda: str) -> str | None:
    """Return the lowest compute capability that a cuDNN release supports, if that is certain."""
    if len(release_tuple(cudnn)) < 2:
        return None
    for row in filter(verified, _rows("cudnn_floors")):
        if _within(cudnn, row):
            floor: str | None = row["capability_by_cuda"].get(dotted(release_tuple(cuda)[:1]))
            return floor
    return None


def cudnn_series() -> list[tuple[str, str | None]]:
    """Return the first and last release of each cuDNN series, oldest first. The newest is open."""
    return [(row["first"], row["last"]) for row in _rows("cudnn_floors")]


def newest_cudnn_for(capability: str, major: int) -> str | None:
    """Return the last release of a cuDNN major that is known to support an old GPU."""
    releases = [
        row["last"]
        for row in filter(verified, _rows("cudnn_floors"))
        if row["last"] and release_tuple(row["last"])[0] == major
        if any(not is_older(capability, floor) for floor in row["capability_by_cuda"].values())
    ]
    return max(releases, key=release_tuple, default=None)


def parse_cudnn_version(number: int) -> Numbers:
    """Split cuDNN's version number: 7102 is 7.1.2, and from cuDNN 9 on, 90100 is 9.1.0."""
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return (major, *divmod(rest, 100))


def cudnn_parts(major: int) -> list[str]:
    """Return the sub-libraries to which the main file dispatches, from cuDNN 8 on."""
    return next((row["parts"] for row in _rows("cudnn_parts") if row["major"] == major), [])


def cudnn_file(major: int, os: str, part: str = "") -> str:
    stem = f"cudnn_{part}" if part else "cudnn"
    return f"{stem}64_{major}.dll" if os == "windows" else f"lib{stem}.so.{major}"


def major_of(file_name: str) -> str:
    """Return "8" for libcudnn.so.8 and for cudnn64_8.dll."""
    return dotted(release_tuple(file_name.replace("64_", ".so.").partition(".so.")[2])[:1])


def windows_toolkit(cuda: str) -> str:
    """Return the folder in which NVIDIA's installer puts a toolkit."""
    return rf"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v{minor_of(cuda)}"


@lru_cache(maxsize=256)
def toolkit_files(cuda: str, os: str) -> dict[str, str]:
    """Return a toolkit's file names by library. Their numbers can differ from the toolkit's."""
    for row in _rows(f"{os}_libraries"):
        if _within(cuda, row):
            names: dict[str, str] = dict(row["names"])
            if not is_older(cuda, "10.1"):
                names["cublasLt"] = names["cublas"].replace("cublas", "cublasLt")
            return names
    return {}


@lru_cache(maxsize=1024)
def canonical_name(file_name: str) -> str:
    """Return NVIDIA's spelling of a DLL's name, which Windows matches in any letter case."""
    lower = file_name.lower()
    if not lower.endswith(".dll"):
        return file_name
    return lower.replace("cublaslt", "cublasLt").replace("nvjitlink", "nvJitLink")


@lru_cache(maxsize=256)
def toolkits_with(file_name: str) -> Sequence[str]:
    """Return the CUDA releases that ship a file of this name."""
    file_name = canonical_name(file_name)
    os = "windows" if file_name.endswith(".dll") else "linux"
    return [cuda for cuda in toolkits() if file_name in toolkit_files(cuda, os).values()]


@lru_cache(maxsize=1024)
def library_of(file_name: str) -> str:
    """Return "cublas" for libcublas.so.11 or cublas64_11.dll; "cuda" for the driver's library."""
    stem = re.sub(
        r"^lib|(-[0-9a-f]{8})?\.so.*$|(64_.*|_\d+_0)?\.dll$", "", canonical_name(file_name)
    )
    return "cuda" if stem == "nvcuda" else stem


def is_cudnn(name: str) -> bool:
    return library_of(name).startswith("cudnn")


@lru_cache(maxsize=1024)
def is_nvidia_library(file_name: str) -> bool:
    return library_of(file_name).startswith(("cu", "nv", "nccl"))


def xid_meaning(xid: int) -> tuple[str, str] | None:
    """Return an XID's usual culprit ("hardware", "program", ...) and its meaning."""
    return next(((r["likely"], r["meaning"]) for r in _rows("xids") if r["xid"] == xid), None)


def xid_needs(xid: int, recovery_action: str = "") -> XidNeed:
    """Return what it takes to recover from an XID, according to NVIDIA's catalogue.

    "reset" is a reset of the card or a reboot. "hardware" needs that too, and a look at the card.
    An XID that is not listed needs nothing by itself: if the card does, the driver follows it with
    XID 154, which names the `recovery_action`.
    """
    if needs_reset(recovery_action):
        return "reset"
    return next((row["needs"] for row in _rows("xids") if row["xid"] == xid), "nothing")


def needs_reset(recovery_action: str) -> bool:
    """Return True if the driver's recovery action rules out new work on the card."""
    # An IMEX domain is memory shared between machines. The card itself is sound.
    return recovery_action not in ("", "none", "recover-imex-domain")


def branch_ranges(chosen: Container[int]) -> str:
    """Format driver branches as ranges, such as "470, 525 to 580"."""
    groups = groupby(branches(verified_only=True), lambda branch: branch in chosen)
    runs = (list(run) for is_chosen, run in groups if is_chosen)
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)


def best_branch(suited_by_host: Iterable[Iterable[int]]) -> tuple[int | None, int]:
    """Return the newest of the branches that suit the most hosts, and how many it suits."""
    suited = Counter(branch for branches in suited_by_host for branch in branches)
    best = max(suited, key=lambda branch: (suited[branch], branch), default=None)
    return best, suited[best or 0]
