from gpufleet_common.gpu_packages.declaration import GpuPackage

PACKAGE = GpuPackage(
    name="tensorflow",
    title="TensorFlow",
    distributions=r"(?:intel-|nvidia-)?tensorflow(?:-(?:gpu|cpu|intel|base|rocm|cpu-aws|aarch64))?"
    r"|tf-nightly(?:-gpu|-cpu)?",
    libraries=r"tensorflow_(?:framework|cc)",
    dlls=r"_pywrap_tensorflow_common",
)
