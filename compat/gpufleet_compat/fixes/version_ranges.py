"""The CUDA and cuDNN releases that would suit a build on a machine."""

from collections.abc import Sequence

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.nvidia import is_cudnn
from gpufleet_compat.host_gpu import HostGpu, host_gpus
from gpufleet_compat.model.versions import dotted, is_older, minor_of, release_tuple
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Library


def libraries_of(names: Sequence[str]) -> set[str]:
    """Such as "cublas". All of cuDNN's parts are "cudnn"."""
    return {"cudnn" if is_cudnn(name) else nvidia.library_of(name) for name in names}


def cuda_wanted(stack: Stack) -> str:
    """The toolkits that ship every name it asks for: "9.0", or "11.1 to 11.8"."""
    names = [*stack.needs.opens, *stack.load.process.loaded, *stack.load.process.missing]
    choices = [found for name in names if (found := nvidia.toolkits_with(name))]
    fitting = [
        cuda
        for cuda in nvidia.toolkits()
        if choices and all(cuda in found for found in choices)
        if not is_older(cuda, stack.needs.minimum_cuda or "0")
    ]
    if not fitting:
        return minor_of(stack.needs.cuda)
    return fitting[0] if len(fitting) == 1 else f"{fitting[0]} to {fitting[-1]}"


def cudnn_range(stack: Stack, machine: HostGpu) -> tuple[str, tuple[int, ...]]:
    """The oldest minor that the build takes, and the newest that suits it and every GPU here."""
    lowest = release_tuple(stack.needs.cudnn or "0")[:2]
    if stack.needs.needs_exact_cudnn_minor and len(lowest) == 2:
        return dotted(lowest), lowest
    old_gpus = [
        m.capability for m in host_gpus(machine.snapshot) if is_older(m.capability or "99", "7.5")
    ]
    ceilings = [nvidia.newest_cudnn_for(capability or "", lowest[0]) for capability in old_gpus]
    return dotted(lowest), min((release_tuple(one) for one in ceilings if one), default=())


def cudnn_bounds(stack: Stack, machine: HostGpu) -> str:
    """As pip and conda take them."""
    lowest, highest = cudnn_range(stack, machine)
    limit = f"{highest[0]}.{highest[1] + 1}" if highest else release_tuple(lowest)[0] + 1
    return f">={lowest},<{limit}"


def cudnn_wanted(stack: Stack, machine: HostGpu) -> str:
    lowest, highest = cudnn_range(stack, machine)
    if dotted(highest) == lowest or "." not in lowest:
        return lowest
    return (
        f"{lowest} to {dotted(highest)}"
        if highest
        else f"{lowest} or a later {release_tuple(lowest)[0]}.x"
    )


def cudnn_suits(stack: Stack, machine: HostGpu, library: Library) -> bool:
    """As far as that is known."""
    needs, version = stack.needs, minor_of(library.version)
    wanted = minor_of(needs.cudnn)
    too_new = needs.needs_exact_cudnn_minor and is_older(wanted, version)
    floor = nvidia.cudnn_floor(version, needs.cuda or "")
    drops_gpu = floor and machine.capability and is_older(machine.capability, floor)
    other_cuda = (
        release_tuple(library.built_for_cuda or needs.cuda or "")[:1]
        != release_tuple(needs.cuda or "")[:1]
    )
    return not (is_older(version, wanted) or too_new or drops_gpu or other_cuda)


def titles(stack: Stack, machine: HostGpu, libraries: set[str]) -> list[str]:
    titles = [f"the libraries of CUDA {cuda_wanted(stack)}"] if libraries - {"cudnn"} else []
    return titles + ([f"cuDNN {cudnn_wanted(stack, machine)}"] if "cudnn" in libraries else [])
