"""TensorRT, as read from its wheel 8.5 and the bindings of 11.4."""

from gpufleet_common.gpu_packages.declaration import GpuPackage

PACKAGE = GpuPackage(
    name="tensorrt",
    title="TensorRT",
    distributions=r"(?:nvidia-)?tensorrt(?:-cu\d+)?(?:-bindings|-libs)?",
    libraries=r"nvinfer(?:_plugin)?|nvonnxparser|nvparsers",
    dlls=r"(?:nvinfer(?:_plugin)?|nvonnxparser|nvparsers)(?:_\d\d)?",
    # Its libraries alone are installed for other programs, and cannot be imported.
    main=(r"tensorrt(?:-cu\d+)?-bindings", r"(?:nvidia-)?tensorrt(?:-cu\d+)?"),
    # In tensorrt/ until 8.6, and then in tensorrt_libs/ and tensorrt_bindings/.
    bundled=(
        "tensorrt*/libnvinfer.so.*",
        "tensorrt*/libnvinfer_plugin.so.*",
        "tensorrt*/libnv*parser*.so.*",
        "tensorrt*/nvinfer_[0-9]*.dll",
        "tensorrt*/nvinfer_plugin*.dll",
        "tensorrt*/nv*parser*.dll",
    ),
    extensions=("tensorrt*/tensorrt",),
    finds_linked_dlls=True,
    # Its builder stops with "Unsupported SM": https://github.com/NVIDIA/TensorRT/issues/2332
    refuses_newer_gpus=True,
)
