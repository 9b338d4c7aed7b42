"""Numba with its CUDA target, as read from numba-cuda 0.30."""

from gpufleet_common.gpu_packages.declaration import GpuPackage, Search

PACKAGE = GpuPackage(
    name="numba",
    title="Numba",
    distributions=r"numba(?:-cuda)?",
    main=("numba",),
    for_cpu="numba",
    extensions=("numba/_dispatcher",),
    # One wheel serves every CUDA, and uses the one that is installed beside it.
    cuda_pattern=r"(?:cuda_bindings-|nvidia_cuda_nvcc_cu)(\d\d)",
    opens=("nvrtc",),
    search=Search("numba_cuda/numba/cuda/cuda_paths.py", "nvrtc"),
    compiles_with_nvvm=True,
    not_opened="DynamicLibNotFoundError or NvrtcSupportError for {name}, at the first kernel",
)
