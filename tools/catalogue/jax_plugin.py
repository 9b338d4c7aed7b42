"""What JAX's CUDA plugin says about its build. It comes as two wheels, -plugin and -pjrt."""

import re

from gpufleet_compat.catalogue.published_builds import PublishedBuild
from tools.catalogue import machine_code, targets
from tools.catalogue.binaries import Elf, open_elf
from tools.catalogue.wheel import Unreadable, Wheel


def read(wheel: Wheel, row: PublishedBuild) -> None:
    cuda_major = int(re.sub(r"\D", "", row.distribution))
    row.ships_libdevice = _has_libdevice(wheel)
    for path in wheel.find(r"[^/]+/_(versions|linalg|prng|solver|sparse)\.so"):
        with open_elf(wheel, path) as library:
            _merge(library, row)
            if path.endswith("/_versions.so"):
                row.cuda, row.cudnn = machine_code.jax_cuda_and_cudnn(library, cuda_major)
    if not row.cuda:
        raise Unreadable("no _versions.so")


def read_pjrt(wheel: Wheel, row: PublishedBuild) -> None:
    row.ships_libdevice |= _has_libdevice(wheel)
    for path in wheel.find(r"jax_plugins/[^/]+/xla_cuda_plugin\.so"):
        with open_elf(wheel, path) as library:
            _merge(library, row)


def _has_libdevice(wheel: Wheel) -> bool:
    return bool(wheel.find(r".*/libdevice\.10\.bc"))


def _merge(library: Elf, row: PublishedBuild) -> None:
    """Add a library's facts to the row. Each lists only the folders that it needs itself."""
    search, folders = library.search()
    row.search = search or row.search
    row.nvidia_folders = sorted({*row.nvidia_folders, *folders})
    row.links = sorted({*row.links, *library.nvidia_links()})
    built_for = targets.from_fatbins(library)
    if built_for.sass:
        row.sass, row.ptx = built_for
