"""Putting other GPUs, another driver or another kernel module into a Snapshot."""

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.gpu_names import model_named
from gpufleet_compat.described.description import NONE
from gpufleet_compat.described.facts import synthetic
from gpufleet_compat.described.snapshot import driver_of
from gpufleet_compat.host_gpu import all_folders, capability_of
from gpufleet_compat.model.versions import prefix_matches
from gpufleet_proto.facts_pb2 import Driver, Gpu, Snapshot


def replace_gpus(snapshot: Snapshot, name: str) -> None:
    """A new card keeps the old one's place, and none of its faults."""
    model = model_named(name)
    for gpu in snapshot.gpus:
        place = {
            field.name: value
            for field, value in gpu.ListFields()
            if field.name in ("pci_address", "uuid", "bound_to")
        }
        gpu.CopyFrom(Gpu(probe=synthetic.READ, listed_by_nvml=True, **place))
        gpu.name, gpu.compute_capability = model.name, model.capabilities[0]
    _unlist_unsupported(snapshot)


def change_driver(snapshot: Snapshot, version: str, module: str) -> None:
    """Make it as after the restart. An empty version stays, and an empty module suits the cards."""
    old = snapshot.driver.library_version
    # Windows' driver, which WSL uses too, has no modules to choose from.
    module = module if snapshot.host.os == "linux" else ""
    if not snapshot.gpus or not (version or (old and module)):
        return
    was_open = snapshot.driver.module_is_open
    snapshot.driver.CopyFrom(driver_of(version or old, NONE if module == NONE else None))
    for gpu in _own_gpus(snapshot):
        gpu.listed_by_nvml, gpu.bound_to = True, "nvidia"
        gpu.ClearField("nvml_error")
        gpu.ClearField("recovery_action")
    for library in [
        *snapshot.system.cache,
        *(library for folder in all_folders(snapshot) for library in folder.libraries),
    ]:
        if (
            version
            and nvidia.library_of(library.name) == "cuda"
            and prefix_matches(library.version, old)
        ):
            library.version = version
    needed = {_module_for(gpu) for gpu in _own_gpus(snapshot)}
    no_module_suits_all = snapshot.host.os == "linux" and {"open", "proprietary"} <= needed
    if snapshot.driver.nvml == Driver.ANSWERED and (module or no_module_suits_all):
        snapshot.driver.module_is_open = module == "open" if module else was_open
        _unlist_unsupported(snapshot)


def _own_gpus(snapshot: Snapshot) -> list[Gpu]:
    return [gpu for gpu in snapshot.gpus if gpu.bound_to != "vfio-pci" and not gpu.lost]


def _module_for(gpu: Gpu) -> str:
    architecture = nvidia.architecture(capability_of(gpu) or "")
    return architecture.module if architecture else "either"


def _unlist_unsupported(snapshot: Snapshot) -> None:
    """A module does not take up a card that needs the other one."""
    if not snapshot.driver.HasField("module_is_open"):
        return
    other = "proprietary" if snapshot.driver.module_is_open else "open"
    for gpu in _own_gpus(snapshot):
        if _module_for(gpu) == other:
            gpu.listed_by_nvml = False
            gpu.ClearField("bound_to")
