"""An image's facts once its runtime has put the host's driver in."""

from collections.abc import MutableSequence
from copy import deepcopy
from typing import NamedTuple

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.containers.modes import Mode
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_compat.model.versions import is_older, release_tuple
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import CudaCompat, Environment, Library, Probe, SystemLibraries

LIBCUDA = "libcuda.so.1"
_READ = Probe(state=Probe.READ)
_APPTAINER_LIBRARIES = "/.singularity.d/libs"


class Injection(NamedTuple):
    """All that the host's driver and the mode decide about a container's libraries."""

    is_bind: bool
    has_libcuda: bool
    # The releases of the image's own copies that are newer than the host's.
    newer: frozenset[str]
    prefers_compat: bool


def injection_of(environment: Environment, mode: Mode, host_gpu: HostGpu) -> Injection:
    version, compat = host_gpu.driver.library_version, environment.image.cuda_compat
    own = host_gpu.once(_own_releases, environment)
    # Of two copies in one folder, ldconfig links the newer.
    linked = own if version and mode.kind != "bind" else ()
    return Injection(
        mode.kind == "bind",
        host_gpu.driver.libcuda_probe.state == Probe.READ,
        frozenset(release for release in linked if host_gpu.ask(is_older, version, release)),
        _may_use_compat(compat, mode)
        and host_gpu.ask(
            _prefers_compat,
            version,
            compat.driver_version,
            tuple(compat.driver_branches if mode.kind == "cdi" else ()),
        ),
    )


def with_driver(
    environment: Environment, injection: Injection
) -> tuple[SystemLibraries, Environment]:
    """Return the image's system libraries and the environment, as they then are."""
    environment = deepcopy(environment)
    image = environment.image
    system = deepcopy(image.system)

    def gives_way(library: Library) -> bool:
        if nvidia.library_of(library.name) != "cuda":
            return False
        if image.read_while_running and not _is_the_images(library):
            return True
        is_newer = library.version in injection.newer
        return paths.parent(library.path) in system.default_folders and not is_newer

    for libraries in _lists_of(system, environment):
        remove_where(libraries, gives_way)
    # Apptainer's folder is on LD_LIBRARY_PATH, and a running container's cache has been rewritten.
    if injection.is_bind or image.read_while_running:
        remove_where(system.cache, lambda library: library.name == LIBCUDA)
    if not injection.has_libcuda:
        return system, environment
    home = next(iter(system.default_folders), "/usr/lib")
    home = _APPTAINER_LIBRARIES if injection.is_bind else home
    # With no version, they count as the driver's own.
    for name in (LIBCUDA, "libcuda.so"):
        system.cache.append(Library(name=name, path=f"{home}/{name}", probe=_READ))
    if injection.prefers_compat:
        compat = image.cuda_compat
        path = f"{paths.parent(compat.path)}/{LIBCUDA}"
        first = Library(name=LIBCUDA, path=path, real_path=compat.path, probe=compat.probe)
        first.version = compat.driver_version
        system.cache.insert(0, first)
    return system, environment


def _lists_of(system: SystemLibraries, environment: Environment) -> list[MutableSequence[Library]]:
    folders = (*system.folders, *environment.folders)
    return [*(folder.libraries for folder in folders), environment.linked, system.cache]


def _own_releases(environment: Environment) -> set[str]:
    """Return the releases of the copies of libcuda that lie where the host's is put."""
    system = environment.image.system
    return {
        library.version
        for libraries in _lists_of(system, environment)
        for library in libraries
        if nvidia.library_of(library.name) == "cuda"
        if paths.parent(library.path) in system.default_folders
    }


def _is_the_images(library: Library) -> bool:
    folders = (library.real_path or library.path).split("/")
    return "compat" in folders or "stubs" in folders


def _may_use_compat(compat: CudaCompat, mode: Mode) -> bool:
    is_enabled = not mode.spec or mode.spec.enables_cuda_compat
    return (
        bool(release_tuple(compat.driver_version)) and mode.kind in ("hook", "cdi") and is_enabled
    )


def _prefers_compat(driver: str, compat: str, branches: tuple[int, ...]) -> bool:
    """Return True if the toolkit puts the image's cuda-compat library ahead of the host's.

    No mode asks whether the card supports that.
    """
    if not release_tuple(driver):
        return False
    if branches:
        return nvidia.branch_of(driver) in branches and is_older(driver, compat)
    return nvidia.branch_of(driver) < nvidia.branch_of(compat)
