"""CuPy, as read from its wheels 12.3, 13.6 and 14.3."""

from gpufleet_common.gpu_packages.declaration import GpuPackage, Search

PACKAGE = GpuPackage(
    name="cupy",
    title="CuPy",
    distributions=r"cupy(?:-cuda\d+x?|-core)?",
    extensions=("cupy_backends/cuda/api/runtime", "cupy/_core/core"),
    gpu_module="cupy/cuda/cub",
    cuda_pattern=r'"cuda": "(\d+)',
    cuda_files=("cupy/.data/_wheel.json",),
    # Linked until 13. Nearly every kernel is compiled at its first use.
    opens=("nvrtc",),
    ptx_variable="CUPY_COMPILE_WITH_PTX",
    on_demand=("cublas", "cufft", "curand", "cusolver", "cusparse"),
    search=Search("cupy/_environment.py", "pathfinder", since="14"),
    finds_linked_dlls=True,
    not_opened="CuPy failed to load {name}, or DynamicLibNotFoundError, at the first computation",
)
