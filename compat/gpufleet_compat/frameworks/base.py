"""What the rules need to know of a framework."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from gpufleet_common.gpu_packages.declaration import GpuPackage
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.frameworks.install import Conflict, Install
from gpufleet_compat.frameworks.loading import open_entry_points, preload
from gpufleet_compat.frameworks.needs import Needs
from gpufleet_compat.frameworks.resolving import Request
from gpufleet_compat.loader.glibc import LoadedLibrary, Process
from gpufleet_compat.loader.windows import DllProcess
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import is_older, prefix_matches
from gpufleet_proto.facts_pb2 import Build, Library

_NO_KERNEL = "no kernel image is available for execution on the device"
# What a failure looks like, by situation. Each is filled in with str.format.
SYMPTOMS = {
    "no-gpu": "no CUDA-capable device is detected, or the job runs on the CPU",
    "not-opened": "Could not load library {name}",
    "driver-too-old": "CUDA driver version is insufficient for CUDA runtime version",
    "no-gpu-raises": "An error at the first computation",
    "gpu-too-old": _NO_KERNEL,
    "gpu-too-new": _NO_KERNEL,
    "ptx-jit": "A pause of minutes at the first use of the GPU",
    "cudnn-version": "An error from cuDNN {found}, where {needed} is expected",
}


class Framework:
    """A GPU package. The defaults suit one that is linked to CUDA and compiles nothing."""

    # What it prints, where that differs from CUDA's own messages in `SYMPTOMS`.
    symptoms: ClassVar[Mapping[str, str]] = {}

    # The distributions in the catalogue that hold its GPU builds.
    gpu_distributions: Sequence[str] = ()
    # Distributions that write over each other's files.
    overlapping_distributions: Sequence[str] = ()
    # A second distribution that holds its compiled code, and may be pinned apart from it.
    native_distribution = ""
    # Distributions that are released with it, for its CUDA and its GPUs.
    companions: Sequence[str] = ()
    # Up to this release, each companion is known to require the series that `series_for` gives.
    last_in_lockstep = "0"
    # The extra that has pip install all of CUDA with it.
    cuda_extra = ""
    # Whether every wheel comes with the CUDA and cuDNN that it links, inside or as requirements.
    brings_cuda = False
    # Whether the version that it states names its variant, as 2.1.0+cu118 does.
    states_variant = False
    # Before this release, PyPI's wheels had a plain linux tag inside.
    renamed_before = "0"
    newer_builds_need_linux = False
    # Its name in conda, where that is not PyPI's.
    conda_name = ""
    # The package by which conda is asked for its CPU build.
    conda_cpu_package = ""

    # Maps the names that people type to its distributions.
    aliases: ClassVar[Mapping[str, str]] = {}
    # Names that are suggested for a near miss, and a pattern of real packages that come as near.
    spellings: Sequence[str] = ()
    lookalikes = ""

    # The packages without which it cannot be imported.
    imports: Sequence[str] = ()
    # Whether it imports ml-dtypes even where it does not declare it.
    imports_ml_dtypes = False
    # Whether cuDNN is always among the libraries that it opens by name.
    opens_cudnn = False
    # The variables that switch off its own checks of CUDA's and of cuDNN's version.
    skip_cuda_check = ""
    skip_cudnn_check = ""
    # Whether it opens its first entry point with RTLD_GLOBAL.
    opens_first_globally = False
    # The folder in its package that holds its DLLs and is searched first.
    dll_folder = ""
    # How the names of its own shared libraries start, after "lib".
    library_prefixes: Sequence[str] = ()

    def __init__(self, package: GpuPackage) -> None:
        self.name, self.title, self.package = package.name, package.title, package

    # Judging an installed build.

    def symptom(self, situation: str) -> str:
        """Return what the user sees, to be filled in with str.format."""
        return self.symptoms.get(situation, SYMPTOMS[situation])

    def needs(self, install: Install) -> Needs:
        """Return what the build requires of the machine."""
        build = install.build
        return Needs(build.cuda_version or None, build.cudnn_version or None, build.sass, build.ptx)

    def load(self, process: Process, install: Install, needs: Needs) -> LoadedLibrary:
        """Replay an import and the first use of a GPU. Return the library that asks for CUDA."""
        preload(process, install, install.build.preloads, needs.cuda)
        callers = open_entry_points(process, install.build.entry_points)
        for name in needs.opens:
            # Whichever of its libraries finds a name first opens it for all.
            if any(process.open_name(name, caller) for caller in callers):
                process.missing.pop(name, None)
        return callers[0]

    def load_dlls(
        self, process: DllProcess, install: Install, needs: Needs, variables: Mapping[str, str]
    ) -> LoadedLibrary:
        """Do as `load` does, on Windows."""
        build = install.build
        for name in build.checked_at_import:
            process.open_with_ctypes(name, LoadedLibrary(Library()))
        entries = [process.import_extension(entry) for entry in build.entry_points]
        caller = entries[0] if entries else LoadedLibrary(Library())
        if build.uses_cuda:
            for name in needs.opens:
                process.open_name(name, caller)
        return caller

    def is_published(self, install: Install) -> bool:
        """Return whether this is PyPI's build. An old one is recognised by CUDA and targets."""
        build = install.build
        if install.is_published_wheel:
            return True
        if not (install.is_x86_wheel and is_older(build.version, self.renamed_before)):
            return False
        row = published(build.distribution, build.version, install.os)
        if not row or not build.uses_cuda:
            return bool(row and not row.cuda)
        same_targets = not build.sass or {*build.sass} == {*row.sass}
        return same_targets and prefix_matches(row.cuda or "0", build.cuda_version)

    def conflicts(self, install: Install) -> Iterable[Conflict]:
        """Return the faults among its packages that no general rule finds."""
        return ()

    def why_absent(self, install: Install) -> Conflict | None:
        """Explain a record without files, unless it is an install that broke off."""
        return None

    def why_cpu_build(self, install: Install) -> list[str]:
        return [f"{install.build.distribution} {install.build.version} was built without CUDA."]

    # Writing pip's commands.

    def installed_as(self, build: Build) -> str:
        """Return the name by which pip is asked for `build`."""
        return self.name

    def reinstalled_as(self, install: Install) -> str:
        """Return the distribution that puts its files back."""
        return self.name

    def index_arguments(self, version: str) -> list[str]:
        """Return pip's options for a version that PyPI does not have."""
        return []

    def pip_arguments(self, row: PublishedBuild) -> list[str]:
        """Return pip's arguments for that build, with all of CUDA that it can bring along."""
        extra = f"[{self.cuda_extra}]" if self.cuda_extra and row.nvidia_folders else ""
        return [f"{row.distribution}{extra}=={row.version}"]

    def is_worth_suggesting(self, row: PublishedBuild) -> bool:
        return True

    # Reading a list of packages.

    def owns(self, distribution: str) -> bool:
        """Return whether installing `distribution` installs this framework, or a part of it."""
        return distribution in self.gpu_distributions

    def resolve(self, request: Request) -> ResolvedBuild | None:
        """Return the build that a list would install. Called only if it `owns` a name there."""
        spec = next(filter(None, map(request.wanted.get, self.gpu_distributions)))
        return request.choose(spec, spec.name, spec.variant or None)

    def indexes_in(self, lines: Sequence[str]) -> tuple[tuple[str, ...], bool]:
        """Return its own indexes that the lines name, in pip's order, and if PyPI counts too."""
        return (), True

    def series_for(self, companion: PackageSpec) -> str:
        """Return the series of this framework that a pinned companion is for, or ""."""
        return ""
