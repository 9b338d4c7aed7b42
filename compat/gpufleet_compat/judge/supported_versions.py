"""The driver, CUDA and cuDNN that would suit a build and a GPU."""

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.fixes.version_ranges import cuda_range, cudnn_range, cudnn_text, range_text
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple
from gpufleet_compat.rules.compiler import oldest_nvrtc
from gpufleet_compat.rules.driver_library import driver_needed
from gpufleet_compat.stack import Stack


def what_would_work(stack: Stack, host_gpu: HostGpu) -> dict[str, str]:
    row = stack.needs.row
    brings_its_own = row and (row.bundled or stack.framework.brings_cuda)
    suitable = {
        "driver": _drivers(stack, host_gpu),
        "cuda": "any: it brings its own" if brings_its_own else _toolkits(stack, host_gpu),
        "cudnn": "any: it brings its own" if brings_its_own else _cudnns(stack, host_gpu),
        "python": f"{row.pythons[0]} to {row.pythons[-1]}" if row and row.pythons else None,
    }
    return {key: value for key, value in suitable.items() if value}


def _toolkits(stack: Stack, host_gpu: HostGpu) -> str:
    """Return the CUDA range. A build that compiles everything also needs a ptxas for the GPU."""
    oldest, newest = cuda_range(stack)
    if stack.framework.package.ptx_variable and not is_older(newest, oldest_nvrtc(host_gpu)):
        oldest = max(oldest, oldest_nvrtc(host_gpu), key=release_tuple)
    ptxas = nvidia.ptxas_range(host_gpu.capability or "")
    if not stack.needs.compiles_everything or not ptxas or not is_older(oldest, ptxas[0]):
        return range_text(oldest, newest)
    if is_older(newest, ptxas[0]):
        return f"{range_text(oldest, newest)}, with the ptxas of CUDA {ptxas[0]} or later"
    return range_text(ptxas[0], newest)


def _cudnns(stack: Stack, host_gpu: HostGpu) -> str | None:
    needs = stack.needs
    if not needs.cudnn:
        return None
    oldest, newest = cudnn_range(stack, host_gpu)
    # Where one Python's wheel takes an older cuDNN, advice for any Python must not rely on that.
    if needs.row and needs.row.cudnn and not stack.environment.python_version:
        if is_older(oldest, needs.row.cudnn):
            oldest = minor_of(needs.row.cudnn)
    return cudnn_text(oldest, newest)


def _drivers(stack: Stack, host_gpu: HostGpu) -> str | None:
    minimum, _ = driver_needed(stack, host_gpu)
    architecture = nvidia.architecture(host_gpu.capability or "")
    if not minimum or not architecture:
        return minimum and f"{minimum} or later"
    minimum = max(minimum, str(architecture.first_branch), key=release_tuple)
    last = architecture.last_branch
    if last and nvidia.branch_of(minimum) > last:
        return f"none: it needs {minimum}, and this GPU's last branch is {last}"
    return f"{minimum} to branch {last}" if last else f"{minimum} or later"
