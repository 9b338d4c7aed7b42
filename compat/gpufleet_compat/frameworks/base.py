"""What the rules need to know of a framework."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from gpufleet_compat.catalogue.published_builds import Published, published
from gpufleet_compat.loader.glibc import Loaded, Process
from gpufleet_compat.loader.windows import DllProcess
from gpufleet_compat.model.launches import Imports
from gpufleet_compat.model.versions import is_older, prefix_matches, release_tuple
from gpufleet_proto.facts_pb2 import Build, Environment, Library, Package

_RENAMED_BEFORE = {"tensorflow": "2.1", "torch": "2.2"}

_NO_KERNEL = "no kernel image is available for execution on the device"
# What a failure looks like, by situation. Each is filled in with str.format.
SYMPTOMS = {
    "no-gpu": "no CUDA-capable device is detected, or the job runs on the CPU",
    "not-opened": "Could not load library {name}",
    "driver-too-old": "CUDA driver version is insufficient for CUDA runtime version",
    "gpu-too-old": _NO_KERNEL,
    "gpu-too-new": _NO_KERNEL,
    "ptx-jit": "A pause of minutes at the first use of the GPU",
    "cudnn-version": "An error from cuDNN {found}, where {needed} is expected",
}


@dataclass
class Needs:
    """A build's own word, completed from the catalogue where it is the published build."""

    cuda: str | None
    # As built against. Only the major, where nothing tells the minor.
    cudnn: str | None
    sass: Sequence[str]
    ptx: Sequence[str]
    requirements: Sequence[str]
    row: Published | None
    # Opened by name at run time, in this order. Without one of them there is no GPU.
    opens: Sequence[str] = ()
    # Libraries ("cufft") that only some operations open, so that the rest run without them.
    on_demand: Sequence[str] = ()
    # The oldest CUDA runtime that its own check accepts.
    minimum_cuda: str | None = None
    needs_exact_cudnn_minor: bool = False
    # Whether it needs ptxas and libdevice: for everything, for common work, or only on request.
    compiles: Literal["always", "often", "rarely"] = "rarely"


@dataclass
class Install:
    """One framework as one launch of one environment would import it."""

    environment: Environment
    imports: Imports
    build: Build
    os: str
    conda_package: Package | None = field(default=None)

    def __post_init__(self) -> None:
        record = self.imports.package(self.build.distribution)
        names = (
            self.build.distribution,
            f"{self.build.distribution}-base",
            f"py{self.build.framework}",
        )
        if not record or record.installer not in ("pip", "uv"):
            by_conda = [p for p in self.environment.conda_packages if p.name in names]
            self.conda_package = by_conda[-1] if by_conda else None

    @property
    def is_published_wheel(self) -> bool:
        """PyPI refuses a plain linux tag, so a wheel that has one was built by someone else."""
        record = self.imports.package(self.build.distribution)
        home_made = record and record.build.startswith("linux_") and not self._was_renamed
        is_arm = record and "aarch64" in record.build
        return not (self.conda_package or home_made or is_arm)

    @property
    def _was_renamed(self) -> bool:
        """Older wheels were only renamed for PyPI. Their CUDA and targets must tell them apart."""
        build = self.build
        if not is_older(build.version, _RENAMED_BEFORE.get(build.framework, "0")):
            return False
        row = published(build.distribution, build.version, self.os)
        if not row or not build.uses_cuda:
            return bool(row and not row.cuda)
        return prefix_matches(row.cuda or "0", build.cuda_version) and {*build.sass} in (
            set(),
            {*row.sass},
        )

    @property
    def requirements(self) -> Sequence[str]:
        record = self.conda_package or self.imports.package(self.build.distribution)
        return record.requires if record else ()


class Framework:
    """A GPU package. The defaults suit one that is linked to CUDA and compiles nothing."""

    # As in `Build.framework`, and as Python imports it.
    name: str
    title: str
    # The distributions that hold its GPU builds.
    gpu_distributions: Sequence[str] = ()
    # What else people and conda call its distributions.
    aliases: ClassVar[Mapping[str, str]] = {}
    # Distributions that are released with it, for its CUDA and its GPUs.
    companions: Sequence[str] = ()
    # A second distribution that holds its compiled code, and may be pinned apart from it.
    native_distribution = ""
    # The extra that has pip install all of CUDA with it.
    cuda_extra = ""
    # Whether every wheel comes with the CUDA and cuDNN that it links, inside or as requirements.
    brings_cuda = False
    # The folder in its package that holds its DLLs and is searched first.
    dll_folder = ""
    # How the names of its own shared libraries start, after "lib".
    library_prefixes: Sequence[str] = ()
    # What it prints, where that differs from CUDA's own messages in `SYMPTOMS`.
    symptoms: ClassVar[Mapping[str, str]] = {}

    def owns(self, distribution: str) -> bool:
        """Return whether installing `distribution` installs this framework, or a part of it."""
        return distribution in (self.name, self.native_distribution, *self.gpu_distributions)

    def installed_as(self, build: Build) -> str:
        """Return the name by which pip is asked for `build`."""
        return self.name

    def needs(self, install: Install) -> Needs:
        """Return what the build requires of the machine."""
        build = install.build
        return Needs(
            cuda=build.cuda_version or None,
            cudnn=build.cudnn_version or None,
            sass=build.sass,
            ptx=build.ptx,
            requirements=install.requirements,
            row=None,
        )

    def load(self, process: Process, install: Install, needs: Needs) -> Loaded:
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
    ) -> Loaded:
        """`load` on Windows."""
        build = install.build
        for name in build.checked_at_import:
            process.open_with_ctypes(name, Loaded(Library()))
        entries = [process.import_extension(entry) for entry in build.entry_points]
        caller = entries[0] if entries else Loaded(Library())
        for name in needs.opens if build.uses_cuda else ():
            process.open_name(name, caller)
        return caller

    def pip_arguments(self, row: Published) -> list[str]:
        """Return what has pip install that build, with all that it can bring along."""
        extra = f"[{self.cuda_extra}]" if self.cuda_extra and row.nvidia_folders else ""
        return [f"{row.distribution}{extra}=={row.version}"]


def open_entry_points(process: Process, entry_points: Sequence[Library]) -> list[Loaded]:
    """Never empty: a build whose libraries are not known still searches the usual places."""
    return [process.open_file(entry) for entry in entry_points] or [Loaded(Library())]


def preload(process: Process, install: Install, libraries: Sequence[str], cuda: str | None) -> None:
    """Opens pip's copies by path, as a framework's Python code does."""
    for wanted in libraries:
        if copy := next(_pip_copies(process, install, wanted, cuda), None):
            process.open_file(copy, at_import=False)


def _pip_copies(
    process: Process, install: Install, wanted: str, cuda: str | None
) -> Iterator[Library]:
    own_major = f"/nvidia/cu{release_tuple(cuda or '0')[0]}/"
    for site in install.imports.sites:
        for (folder, name), library in process.files.libraries.items():
            component = folder.removeprefix(f"{site.path}/nvidia/")
            is_other_major = component[2:4].isdigit() and own_major not in folder
            # cuSPARSELt's first wheels put it beside the nvidia folder.
            is_pips = component != folder or folder == f"{site.path}/{wanted.lower()}/lib"
            if is_pips and name.startswith(f"lib{wanted}.so.") and not is_other_major:
                yield library


def most_exact(*versions: str | None) -> str | None:
    """The first that has a minor; or else the first."""
    known = [version for version in versions if version]
    return next(
        (version for version in known if len(release_tuple(version)) > 1),
        known[0] if known else None,
    )
