"""The GPU packages that gpufleet knows, as data that the agent and the rules share."""

from importlib import import_module

from gpufleet_common.gpu_packages.declaration import GpuPackage

# Each is a module in this folder.
_MODULES = [
    "tensorflow",
    "torch",
    "jax",
    "cupy",
    "onnxruntime",
    "tensorrt",
    "ctranslate2",
    "numba",
    "cudf",
]

GPU_PACKAGES: list[GpuPackage] = [import_module(f"{__name__}.{name}").PACKAGE for name in _MODULES]
# For messages. An add-on that uses CUDA counts too, so no list of titles would be whole.
ANY_TITLE = "a GPU package"
