"""A host's GPUs in a few words."""

from collections import Counter
from collections.abc import Iterable

from gpufleet_compat.host_gpu import capability_of, name_of, short_model
from gpufleet_proto.facts_pb2 import Gpu


def gpu_list(gpus: Iterable[Gpu], *, with_capability: bool = False) -> str:
    def label(gpu: Gpu) -> str:
        capability = capability_of(gpu) if with_capability else None
        name = short_model(name_of(gpu))
        return f"{name} (compute capability {capability})" if capability else name

    return count_names(map(label, gpus))


def count_names(names: Iterable[str]) -> str:
    return ", ".join(
        name if count == 1 else f"{count} x {name}" for name, count in Counter(names).items()
    )
