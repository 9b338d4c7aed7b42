from gpufleet_common.gpu_packages.declaration import GpuPackage

PACKAGE = GpuPackage(
    name="torch",
    title="PyTorch",
    distributions=r"torch|pytorch",
    libraries=r"torch(?:_[a-z_]+)?|c10_cuda|caffe2(?:_gpu)?",
    dlls=r"(?:torch|c10|caffe2)(?:_[a-z_]{1,40})?|fbgemm",
)
