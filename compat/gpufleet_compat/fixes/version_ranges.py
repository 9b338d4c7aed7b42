"""The CUDA and cuDNN releases that would suit a build on a machine."""

from collections.abc import Sequence

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.host_gpu import HostGpu, host_gpus
from gpufleet_compat.model.versions import dotted, is_older, minor_of, release_tuple
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Library


def libraries_of(names: Sequence[str]) -> set[str]:
    """Return the plain names of files, such as "cublas". All of cuDNN's parts are "cudnn"."""
    return {"cudnn" if nvidia.is_cudnn(name) else nvidia.library_of(name) for name in names}


def cuda_range(stack: Stack) -> tuple[str, str]:
    """Return the oldest and the newest toolkit that ship every file that the build asks for."""
    names = [*stack.needs.opens, *stack.load.process.loaded, *stack.load.process.missing]
    per_name = [toolkits for name in names if (toolkits := nvidia.toolkits_with(name))]
    fitting = [
        cuda
        for cuda in nvidia.toolkits()
        if per_name and all(cuda in toolkits for toolkits in per_name)
        if not is_older(cuda, stack.needs.minimum_cuda or "0")
    ] or [minor_of(stack.needs.cuda)]
    return fitting[0], fitting[-1]


def range_text(oldest: str, newest: str) -> str:
    return oldest if oldest == newest else f"{oldest} to {newest}"


def cuda_wanted(stack: Stack) -> str:
    return range_text(*cuda_range(stack))


def cudnn_range(stack: Stack, host_gpu: HostGpu) -> tuple[str, str]:
    """Return the oldest minor that the build takes, and the newest for every GPU here, or ""."""
    oldest = minor_of(stack.needs.cudnn or "0")
    if stack.needs.needs_exact_cudnn_minor and "." in oldest:
        return oldest, oldest
    ceilings = [
        nvidia.newest_cudnn_for(gpu.capability, release_tuple(oldest)[0])
        for gpu in host_gpus(host_gpu.snapshot)
        if gpu.capability and is_older(gpu.capability, "7.5")
    ]
    return oldest, min(filter(None, ceilings), key=release_tuple, default="")


def cudnn_bounds(stack: Stack, host_gpu: HostGpu) -> str:
    """Return the cuDNN range as a pip or conda specifier."""
    oldest, newest = cudnn_range(stack, host_gpu)
    *major, last = release_tuple(newest)[:2] or release_tuple(oldest)[:1]
    return f">={oldest},<{dotted((*major, last + 1))}"


def cudnn_text(oldest: str, newest: str) -> str:
    if "." not in oldest:
        return oldest
    if newest:
        return range_text(oldest, newest)
    return f"{oldest} or a later {release_tuple(oldest)[0]}.x"


def cudnn_wanted(stack: Stack, host_gpu: HostGpu) -> str:
    return cudnn_text(*cudnn_range(stack, host_gpu))


def cudnn_suits(stack: Stack, host_gpu: HostGpu, library: Library) -> bool:
    """Return False if this cuDNN is known not to suit the build or the GPU."""
    needs, version = stack.needs, minor_of(library.version)
    wanted, cuda = minor_of(needs.cudnn), needs.cuda or ""
    too_new = needs.needs_exact_cudnn_minor and is_older(wanted, version)
    floor = nvidia.cudnn_floor(version, cuda)
    drops_gpu = floor and host_gpu.capability and is_older(host_gpu.capability, floor)
    other_cuda = release_tuple(library.built_for_cuda or cuda)[:1] != release_tuple(cuda)[:1]
    return not (is_older(version, wanted) or too_new or drops_gpu or other_cuda)


def titles(stack: Stack, host_gpu: HostGpu, libraries: set[str]) -> list[str]:
    titles = [f"the libraries of CUDA {cuda_wanted(stack)}"] if libraries - {"cudnn"} else []
    return titles + ([f"cuDNN {cudnn_wanted(stack, host_gpu)}"] if "cudnn" in libraries else [])
