"""What a PyTorch wheel says about its build."""

import posixpath
import re

from gpufleet_compat.catalogue.published_builds import PublishedBuild
from tools.catalogue import targets
from tools.catalogue.binaries import open_elf
from tools.catalogue.wheel import Unreadable, Wheel

# Where the CUDA code lives: from 1.5, up to 1.1, and in between.
_MAIN_LIBRARIES = ("libtorch_cuda.so", "libcaffe2_gpu.so", "libtorch.so")


def read(wheel: Wheel, row: PublishedBuild) -> None:
    version = wheel.text(r"torch/version\.py")
    cuda = re.search(r"(?m)^cuda\b[^=]*= (?:'(\d+\.\d+)|None)", version)
    if not cuda:
        raise Unreadable("torch/version.py does not say whether this is a CUDA build")
    if not cuda[1]:
        row.variant = "cpu"
        return
    row.cuda = cuda[1]
    local = re.search(r"__version__ = '[^+']+\+(cu\d+)", version)
    row.variant = local[1] if local else "cu" + row.cuda.replace(".", "")
    pin = re.search(r"nvidia-cudnn-cu\d+==(\d+\.\d+\.\d+)", " ".join(row.requires))
    macros = wheel.text(r"torch/.*/caffe2/core/macros\.h")
    # The header comes first: some releases pin a newer cuDNN than they were built against.
    if cudnn := re.search(r'"CUDNN_VERSION", "([\d.]+)"', macros) or pin:
        row.cudnn = cudnn[1]
    row.bundled = pin is None
    row.sass, row.ptx = targets.from_flags(wheel.text(r"torch/.*/ATen/cuda/CUDAConfig\.h"))
    if row.platform == "linux":
        _read_libraries(wheel, row)


def _read_libraries(wheel: Wheel, row: PublishedBuild) -> None:
    shipped = {posixpath.basename(path) for path in wheel.find(r"torch/lib/[^/]+")}
    main = next((name for name in _MAIN_LIBRARIES if name in shipped), None)
    if main is None:
        raise Unreadable("no library holds the CUDA code")
    links = set()
    for name in {main, "libtorch_global_deps.so", "libc10_cuda.so"} & shipped:
        with open_elf(wheel, f"torch/lib/{name}") as library:
            links |= library.nvidia_links()
            if name == main:
                row.search, row.nvidia_folders = library.search()
                if not row.sass:
                    row.sass, row.ptx = targets.from_fatbins(library)
    row.links = sorted(links - shipped)
