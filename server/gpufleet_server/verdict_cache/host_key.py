"""A host's facts, less its environments and all else that no rule reads."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_server.verdict_cache.environment_key import NormalisedEnvironment, key_of


@dataclass(frozen=True, eq=False)
class NormalisedHost:
    facts: bytes

    def snapshot(self, shape: NormalisedEnvironment | None = None) -> Snapshot:
        snapshot = Snapshot.FromString(self.facts)
        if shape:
            snapshot.environments.append(shape.environment())
        return snapshot


_known: WeakValueDictionary[bytes, NormalisedHost] = WeakValueDictionary()


def normalise_host(snapshot: Snapshot, keeps_uuids: bool) -> NormalisedHost:
    bare = without_environments(snapshot)
    bare.ClearField("not_scanned")
    bare.ClearField("next_boot")
    for name in ("name", "disks", "memory_bytes", "cpu_count", "kernel"):
        bare.host.ClearField(name)
    for gpu in bare.gpus:
        if gpu.pci_address and not keeps_uuids:
            gpu.ClearField("uuid")
    facts = bare.SerializeToString(deterministic=True)
    return _known.setdefault(key_of(facts), NormalisedHost(facts))


def chooses_gpus_by_uuid(snapshot: Snapshot) -> bool:
    return any(
        "GPU-" in source.variables.get("CUDA_VISIBLE_DEVICES", "")
        for environment in snapshot.environments
        for source in environment.variable_sources
    )


def without_environments(snapshot: Snapshot) -> Snapshot:
    left_out = ("environments", "activity")
    return Snapshot(
        **{f.name: value for f, value in snapshot.ListFields() if f.name not in left_out}
    )
