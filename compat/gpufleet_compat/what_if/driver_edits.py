"""Edits that change the GPUs, the driver or the kernel module in a Snapshot."""

from collections.abc import Iterator

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.gpu_names import model_named
from gpufleet_compat.containers import modes
from gpufleet_compat.described.description import NONE
from gpufleet_compat.described.facts import synthetic
from gpufleet_compat.described.snapshot import driver_of
from gpufleet_compat.host_gpu import HostGpu, all_folders, capability_of, is_of_driver
from gpufleet_compat.model.versions import prefix_matches, release_tuple
from gpufleet_proto.facts_pb2 import Driver, Gpu, Library, Snapshot


def replace_gpus(snapshot: Snapshot, name: str) -> None:
    """Replace every GPU with the named model. It keeps the old one's slot, but not its faults."""
    model = model_named(name)
    for gpu in snapshot.gpus:
        kept = {
            field.name: value
            for field, value in gpu.ListFields()
            if field.name in ("pci_address", "uuid", "bound_to")
        }
        gpu.CopyFrom(Gpu(probe=synthetic.READ, listed_by_nvml=True, **kept))
        gpu.name, gpu.compute_capability = model.name, model.capabilities[0]
    _unlist_unsupported(snapshot)


def change_driver(snapshot: Snapshot, version: str, module: str) -> None:
    """Install a driver and restart. No `version` keeps it, and no `module` picks one that suits."""
    old = snapshot.driver.library_version
    # Windows' driver, which WSL uses too, has no modules to choose from.
    module = module if snapshot.host.os == "linux" else ""
    if not snapshot.gpus or not (version or (old and module)):
        return
    was_open = snapshot.driver.module_is_open
    snapshot.driver.CopyFrom(driver_of(version or old, NONE if module == NONE else None))
    for gpu in _attached_gpus(snapshot):
        gpu.listed_by_nvml, gpu.bound_to = True, "nvidia"
        gpu.ClearField("nvml_error")
        gpu.ClearField("recovery_action")
    for library in _libraries(snapshot) if version else ():
        if is_of_driver(library, old):
            library.version = version
    if version not in ("", NONE):
        upgrade_cdi_specs(HostGpu(snapshot, None))
    needed = {_module_for(gpu) for gpu in _attached_gpus(snapshot)}
    no_module_suits_all = snapshot.host.os == "linux" and {"open", "proprietary"} <= needed
    if snapshot.driver.nvml == Driver.ANSWERED and (module or no_module_suits_all):
        snapshot.driver.module_is_open = module == "open" if module else was_open
        _unlist_unsupported(snapshot)


def _libraries(snapshot: Snapshot) -> Iterator[Library]:
    yield from snapshot.system.cache
    for folder in all_folders(snapshot):
        yield from folder.libraries
    for environment in snapshot.environments:
        yield from (*environment.preloads, *environment.linked)


def upgrade_cdi_specs(host: HostGpu) -> None:
    """Bring the CDI specs to the next boot. They name the driver's files by their full version."""
    version = host.driver.library_version
    for spec in host.snapshot.container_runtime.cdi_specs:
        if not (made_for := modes.driver_of(spec)):
            continue
        if spec.is_regenerated:
            spec.libcuda = spec.libcuda.replace(made_for, version)
            del spec.missing_files[:]
        elif not host.ask(prefix_matches, version, made_for):
            spec.missing_files[:] = dict.fromkeys([spec.libcuda, *spec.missing_files])
        elif host.ask(_is_same_release, version, made_for):
            spec.missing_files[:] = [path for path in spec.missing_files if made_for not in path]


def _is_same_release(driver: str, other: str) -> bool:
    return release_tuple(driver) == release_tuple(other)


def _attached_gpus(snapshot: Snapshot) -> list[Gpu]:
    return [gpu for gpu in snapshot.gpus if gpu.bound_to != "vfio-pci" and not gpu.lost]


def _module_for(gpu: Gpu) -> str:
    architecture = nvidia.architecture(capability_of(gpu) or "")
    return architecture.module if architecture else "either"


def _unlist_unsupported(snapshot: Snapshot) -> None:
    """Unbind the GPUs that need the other kernel module, and hide them from NVML."""
    if not snapshot.driver.HasField("module_is_open"):
        return
    other = "proprietary" if snapshot.driver.module_is_open else "open"
    for gpu in _attached_gpus(snapshot):
        if _module_for(gpu) == other:
            gpu.listed_by_nvml = False
            gpu.ClearField("bound_to")
