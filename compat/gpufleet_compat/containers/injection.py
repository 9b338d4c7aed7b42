"""An image's facts once its runtime has put the host's driver in."""

from copy import deepcopy

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.containers.modes import Mode
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_compat.model.versions import is_older, release_tuple
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import CudaCompat, Environment, Library, Probe, Snapshot

LIBCUDA = "libcuda.so.1"
_READ = Probe(state=Probe.READ)
_APPTAINER_LIBRARIES = "/.singularity.d/libs"


def with_driver(
    host: Snapshot, environment: Environment, mode: Mode
) -> tuple[Snapshot, Environment]:
    """Return the host with the image's system libraries, and the environment, as they then are."""
    inside, environment = deepcopy(host), deepcopy(environment)
    image, system, version = environment.image, inside.system, host.driver.library_version
    system.CopyFrom(image.system)
    # The image's libraries, and not the host's distribution, decide what a fix can install.
    inside.host.ClearField("os_version")

    def gives_way(library: Library) -> bool:
        if nvidia.library_of(library.name) != "cuda":
            return False
        if image.read_while_running and not _is_the_images(library):
            return True
        # Of two copies in one folder, ldconfig links the newer.
        is_newer = mode.kind != "bind" and version and is_older(version, library.version)
        return paths.parent(library.path) in system.default_folders and not is_newer

    for folder in (*system.folders, *environment.folders):
        remove_where(folder.libraries, gives_way)
    remove_where(environment.linked, gives_way)
    remove_where(system.cache, gives_way)
    # Apptainer's folder is on LD_LIBRARY_PATH, and a running container's cache has been rewritten.
    if mode.kind == "bind" or image.read_while_running:
        remove_where(system.cache, lambda library: library.name == LIBCUDA)
    if host.driver.libcuda_probe.state != Probe.READ:
        return inside, environment
    home = next(iter(system.default_folders), "/usr/lib")
    home = _APPTAINER_LIBRARIES if mode.kind == "bind" else home
    for name in (LIBCUDA, "libcuda.so"):
        system.cache.append(Library(name=name, path=f"{home}/{name}", version=version, probe=_READ))
    if _prefers_compat(compat := image.cuda_compat, version, mode):
        path = f"{paths.parent(compat.path)}/{LIBCUDA}"
        first = Library(name=LIBCUDA, path=path, real_path=compat.path, probe=compat.probe)
        first.version = compat.driver_version
        system.cache.insert(0, first)
    return inside, environment


def _is_the_images(library: Library) -> bool:
    folders = (library.real_path or library.path).split("/")
    return "compat" in folders or "stubs" in folders


def _prefers_compat(compat: CudaCompat, driver: str, mode: Mode) -> bool:
    """Return True if the toolkit puts the image's cuda-compat library ahead of the host's.

    No mode asks whether the card supports that.
    """
    if not (release_tuple(compat.driver_version) and release_tuple(driver)):
        return False
    if mode.kind not in ("hook", "cdi") or (mode.spec and not mode.spec.enables_cuda_compat):
        return False
    branch = nvidia.branch_of(driver)
    if mode.kind == "cdi" and compat.driver_branches:
        return branch in compat.driver_branches and is_older(driver, compat.driver_version)
    return branch < nvidia.branch_of(compat.driver_version)
