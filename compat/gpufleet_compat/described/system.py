"""The CUDA and cuDNN that a described machine has outside its environment."""

from collections.abc import Sequence

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import Published
from gpufleet_compat.described import synthetic_facts
from gpufleet_compat.described.description import NONE
from gpufleet_compat.model.versions import prefix_matches, release_tuple
from gpufleet_proto.facts_pb2 import SystemLibraries

STATED = "/stated"
_SUITABLE = "/assumed"


def system_of(
    cuda: str | None, cudnn: str | None, builds: Sequence[Published], os: str
) -> SystemLibraries:
    """What is stated is on the library path. What is assumed is found last, after pip's copies."""
    system = SystemLibraries(probe=synthetic_facts.READ, default_folders=[_SUITABLE])
    stated = []
    if cuda and cuda != NONE:
        toolkit = _toolkit(cuda, builds)
        stated += synthetic_facts.toolkit_libraries(toolkit, os, f"CUDA {toolkit}")
    if cuda != NONE:
        system.folders.append(synthetic_facts.compiler("/usr/local/cuda", cuda or ""))
    if cudnn and cudnn != NONE:
        stated += synthetic_facts.cudnn_libraries(cudnn, os, f"cuDNN {cudnn}")
    suitable = [
        library
        for row in sorted(builds, key=lambda row: release_tuple(row.cudnn))
        for library in synthetic_facts.needed_libraries(row, os, "a suitable release")
        if (cudnn if "cudnn" in library.name else cuda) is None
    ]
    system.folders.extend(
        [synthetic_facts.folder_of(STATED, stated), synthetic_facts.folder_of(_SUITABLE, suitable)]
    )
    return system


def _toolkit(cuda: str, builds: Sequence[Published]) -> str:
    """A bare major stands for whichever of its releases suits."""
    if len(release_tuple(cuda)) > 1:
        return cuda
    candidates = [*(row.cuda or "0" for row in builds), *reversed(nvidia.toolkits())]
    return next((one for one in candidates if prefix_matches(one, cuda)), cuda)
