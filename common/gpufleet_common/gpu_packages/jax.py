from gpufleet_common.gpu_packages.declaration import GpuPackage

PACKAGE = GpuPackage(
    name="jax",
    title="JAX",
    distributions=r"jax|jaxlib|jax-cuda\d+-(?:plugin|pjrt)",
    compiler_folders=("jaxlib/cuda", "jax_cuda12_plugin"),
)
