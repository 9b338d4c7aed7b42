"""A Snapshot of a machine that matches a description."""

from collections.abc import Sequence
from dataclasses import replace

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import PublishedBuild
from gpufleet_compat.described.description import CPU_FLAGS, NONE, Description
from gpufleet_compat.described.facts import synthetic
from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.described.installation import Installation
from gpufleet_compat.loader.glibc import LIBRARY_PATH
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_compat.model.versions import prefix_matches, release_tuple
from gpufleet_proto.facts_pb2 import Driver, Probe, Site, Snapshot, SystemLibraries, VariableSource

DESCRIBED = "described"

_ASSUMED = Probe(state=Probe.ASSUMED)
_SITE = "/site-packages"
_STATED = "/stated"
_SUITABLE = "/assumed"


def snapshot_of(description: Description, installation: Installation, capability: str) -> Snapshot:
    # A list that names the wrong cuDNN has not left it out, so no suitable one is assumed.
    if installation.with_replaced_cudnn:
        description = replace(description, cudnn=description.cudnn or NONE)
    snapshot = Snapshot(environments_probe=READ)
    snapshot.MergeFrom(description.machine or _described_machine(description, capability))
    if installation.builds or installation.addons:
        environment = snapshot.environments.add(path=DESCRIBED, kind=DESCRIBED, probe=READ)
        environment.python_version = description.python or ""
        installation.apply_to(environment, environment.sites.add(path=_SITE, role=Site.OWN))
        environment.variable_sources.add(
            kind=VariableSource.LOGIN, variables={LIBRARY_PATH: _STATED}
        )
    rows = [build.row for build in installation.builds if build.row and build.row.cuda]
    snapshot.system.CopyFrom(_system_of(description.cuda, description.cudnn, rows, installation.os))
    image = description.image
    if image and not image.has_compiler and description.cuda == image.cuda:
        remove_where(snapshot.system.folders, lambda f: f.path.startswith("/usr/local/cuda"))
    # An image has its own glibc.
    machine = None if image else description.machine
    if glibc := machine.system.glibc_version if machine else description.glibc:
        snapshot.system.glibc_version = glibc
    snapshot.assumed.extend(_left_out(description, installation))
    return snapshot


def _described_machine(description: Description, capability: str) -> Snapshot:
    snapshot = Snapshot(driver=driver_of(description.driver, description.kernel_module))
    host = snapshot.host
    host.name, host.os, host.architecture = DESCRIBED, description.os or "linux", "x86_64"
    if description.cpu_lacks is not None:
        lacks = {*description.cpu_lacks, *(CPU_FLAGS[2:] if "avx" in description.cpu_lacks else ())}
        host.cpu_flags.extend(flag for flag in CPU_FLAGS if flag not in lacks)
        host.cpu_flags_probe.CopyFrom(READ)
    snapshot.gpus_probe.state = Probe.READ if description.has_gpu else Probe.ABSENT
    if description.gpu:
        name = description.gpu.name
        snapshot.gpus.add(probe=READ, name=name, compute_capability=capability, listed_by_nvml=True)
    elif description.has_gpu:
        snapshot.gpus.add(probe=_ASSUMED, listed_by_nvml=True)
    return snapshot


def driver_of(version: str | None, kernel_module: str | None) -> Driver:
    version = version or (kernel_module if kernel_module != NONE else None)
    if version == NONE:
        return Driver(probe=Probe(state=Probe.ABSENT), nvml=Driver.LIBRARY_NOT_FOUND)
    driver = Driver(probe=READ, nvml=Driver.ANSWERED, library_version=version, libcuda_probe=READ)
    if kernel_module == NONE:
        driver.nvml = Driver.DRIVER_NOT_LOADED
    elif not version:
        driver.probe.CopyFrom(_ASSUMED)
    elif kernel_module and not prefix_matches(version, kernel_module):
        driver.nvml, driver.module_version = Driver.VERSION_MISMATCH, kernel_module
    return driver


def _left_out(description: Description, installation: Installation) -> list[str]:
    keys = []
    if not description.machine:
        keys += ["os", "gpu", "driver"] if description.has_gpu else ["os", "driver"]
    if installation.builds:
        keys += ["cuda", "cudnn", "python"]
    return [key for key in keys if getattr(description, key) is None] + installation.assumed


def _system_of(
    cuda: str | None, cudnn: str | None, builds: Sequence[PublishedBuild], os: str
) -> SystemLibraries:
    """Return the host's libraries: stated ones on the library path, assumed ones after pip's."""
    system = SystemLibraries(probe=READ, default_folders=[_SUITABLE])
    stated = []
    if cuda and cuda != NONE:
        toolkit = _toolkit(cuda, builds)
        stated += synthetic.toolkit_libraries(toolkit, os, f"CUDA {toolkit}")
        if "." not in cuda:
            synthetic.leave_nvrtc_open(stated)
    if cuda != NONE:
        system.folders.append(synthetic.compiler("/usr/local/cuda", cuda or ""))
    if cudnn and cudnn != NONE:
        stated += synthetic.cudnn_libraries(cudnn, os, f"cuDNN {cudnn}")
    suitable = [
        library
        for row in sorted(builds, key=lambda row: release_tuple(row.cudnn))
        for library in synthetic.needed_libraries(row, os, "a suitable release")
        if (cudnn if "cudnn" in library.name else cuda) is None
    ]
    system.folders.extend(
        [synthetic.folder_of(_STATED, stated), synthetic.folder_of(_SUITABLE, suitable)]
    )
    return system


def _toolkit(cuda: str, builds: Sequence[PublishedBuild]) -> str:
    """Return the toolkit's release. A bare major becomes whichever of its releases suits."""
    if len(release_tuple(cuda)) > 1:
        return cuda
    candidates = [*(row.cuda or "0" for row in builds), *reversed(nvidia.toolkits())]
    return next((release for release in candidates if prefix_matches(release, cuda)), cuda)
