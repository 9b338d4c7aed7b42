"""ONNX Runtime, as read from its wheels 1.18, 1.22 and 1.32."""

from gpufleet_common.gpu_packages.declaration import GpuPackage, Search

PACKAGE = GpuPackage(
    name="onnxruntime",
    title="ONNX Runtime",
    distributions=r"onnxruntime(?:-gpu)?",
    main=("onnxruntime-gpu", "onnxruntime"),
    # conda's GPU build has this name too.
    for_cpu="onnxruntime",
    bundled=("onnxruntime/capi/*onnxruntime_providers_shared.*",),
    extensions=("onnxruntime/capi/onnxruntime_pybind11_state",),
    # Every wheel also has a TensorRT provider, which few ask for.
    gpu_module="onnxruntime/capi/*onnxruntime_providers_cuda",
    # Both ways are in https://onnxruntime.ai/docs/execution-providers/CUDA-ExecutionProvider.html
    search=Search("onnxruntime/__init__.py", "def preload_dlls", beyond_pip=False),
    used_after="torch",
    not_opened="Failed to load library libonnxruntime_providers_cuda.so with error: {name}: "
    "cannot open shared object file, and sessions run on the CPU",
)
