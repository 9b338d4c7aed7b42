"""Reads the installed packages that affect a GPU stack from pip's and conda's records."""

import errno
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice

from gpufleet_agent.system import files
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_common.watched_packages import WATCHED
from gpufleet_proto.facts_pb2 import Package

_FRAMEWORKS = "|".join(package.distributions for package in GPU_PACKAGES)
_SUPPORT = (
    r"numpy|protobuf|keras|ml-dtypes|cuda-(?:toolkit|pathfinder)|nvidia-(?:cu|n[cv])[a-z0-9-]+"
)
_FROM_CONDA = (
    r"mkl|intel-openmp|cudatoolkit(?:-dev)?|cudnn|libcudnn|cuda-(?:version|cudart|nvcc|nvcc-tools)"
)
_IS_FRAMEWORK = re.compile(_FRAMEWORKS)
_IS_RELEVANT = re.compile(f"{_FRAMEWORKS}|{_SUPPORT}|{_FROM_CONDA}|{'|'.join(sorted(WATCHED))}")
METADATA_FOLDER = re.compile(
    r"(\w[\w.]*?)(?:-(\d[\w.+!]{0,63}?))?(?:-py[\d.]+)?\.(?:dist|egg)-info"
)
_REQUIREMENT = re.compile(r"Requires-Dist: (([\w.-]{1,100})[\w\s\[\]().,<>=!~*;'\"-]{0,400})")
MAX_RECORD_BYTES = 16 << 20
_BINARY = re.compile(r"\.so\b|\.pyd,|\.dll,|/ptxas|\.bc,")
_MAX_BINARIES = 2000
_MAX_PACKAGES = 200
# The files that state these packages' versions. conda and pip often leave two records of each.
_VERSION_FILES = {
    "numpy": ("numpy/version.py", "numpy/_version.py"),
    "protobuf": ("google/protobuf/__init__.py",),
}


@dataclass
class Installed:
    package: Package
    site: str
    metadata_folder: str

    def recorded_sizes(self) -> dict[str, int]:
        """Return the size that RECORD gives each library and program, by path."""
        record = files.read_text_or_empty(f"{self.metadata_folder}/RECORD", MAX_RECORD_BYTES)
        rows = (line.rsplit(",", 2) for line in record.splitlines() if _BINARY.search(line))
        return {
            files.join(self.site, row[0]): int(row[2])
            for row in islice(rows, _MAX_BINARIES)
            if len(row) == 3 and row[2].isdecimal() and len(row[2]) < 16
        }


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def is_relevant(name: str) -> bool:
    return _IS_RELEVANT.fullmatch(name) is not None


def installed_in(site: str) -> list[Installed]:
    """Return the relevant packages in a site folder. Raise OSError if it cannot be listed."""
    packages = []
    for entry in files.names_in(site):
        match = METADATA_FOLDER.fullmatch(entry)
        if match and _IS_RELEVANT.fullmatch(name := normalised(match[1])):
            packages.append(
                Installed(Package(name=name, version=match[2]), site, f"{site}/{entry}")
            )
    _refuse_if_too_many(len(packages), site)
    for installed in packages:
        name = installed.package.name
        if _IS_FRAMEWORK.fullmatch(name) or name in WATCHED or not installed.package.version:
            _read_metadata(installed)
        # With no version, the catalogue would assume that it is suitable.
        if name in ("numpy", "protobuf", "jaxlib", "ml-dtypes") and not installed.package.version:
            installed.package.version = "unknown"
    for name, paths in _VERSION_FILES.items():
        records = [installed for installed in packages if installed.package.name == name]
        versions = (stated_version(f"{site}/{path}") for path in paths)
        if version := next(filter(None, versions), None):
            packages = [installed for installed in packages if installed not in records]
            packages.append(Installed(Package(name=name, version=version), site, ""))
        folder = f"{site}/{os.path.dirname(paths[0])}"
        for installed in records:
            installed.package.files_missing = not files.exists(folder)
    return packages


def stated_version(python_file: str) -> str | None:
    text = files.read_text_or_empty(python_file)
    match = re.search(
        r"""^[ \t]*["_]*version["_]*(?:: str)? *[=:] *['"](\d[\w.+]{0,63})['"]""", text, re.M
    )
    return match[1] if match else None


def _read_metadata(installed: Installed) -> None:
    folder, package = installed.metadata_folder, installed.package
    text = files.read_text_or_empty(f"{folder}/METADATA")
    text = text or files.read_text_or_empty(f"{folder}/PKG-INFO")
    for line in text.partition("\n\n")[0].splitlines():
        if (version := re.fullmatch(r"Version: (\d[\w.+!]{0,63})", line)) and not package.version:
            package.version = version[1]
        requirement = _REQUIREMENT.fullmatch(line)
        if requirement and _IS_RELEVANT.fullmatch(normalised(requirement[2])):
            package.requires.append(requirement[1])
    package.requires[:] = without_repeats(package.requires)[:_MAX_PACKAGES]
    if installer := re.match(r"[a-z]{1,20}", files.read_text_or_empty(f"{folder}/INSTALLER")):
        package.installer = installer[0]
    wheel = files.read_text_or_empty(f"{folder}/WHEEL")
    if tag := re.search(r"^Tag: .*-([\w.]{1,80})$", wheel, re.M):
        package.build = tag[1]


def without_repeats(requirements: Iterable[str]) -> list[str]:
    """Return the requirements, less each extra's that another extra has already given."""
    kept: dict[str, str] = {}
    for text in requirements:
        wanted, _, marker = text.partition(";")
        kept.setdefault(f"{wanted};" if "extra" in marker else text, text)
    return list(kept.values())


def owner_of(path: str, candidates: list[Installed]) -> Installed | None:
    """Return the package that last wrote a file: the one whose record has its present size."""
    size = size_of(path)
    return next((c for c in candidates if c.recorded_sizes().get(path) == size), None)


def size_of(path: str) -> int:
    try:
        return files.status(path).st_size
    except OSError:
        return -1


def conda_packages(prefix: str, listed: Collection[str] = ()) -> list[Package]:
    """Return conda's records of what matters to a GPU stack, and of the `listed` distributions."""
    packages = []
    for entry in files.names_in(f"{prefix}/conda-meta"):
        match = re.fullmatch(r"(.+)-([\w.+!]+)-([\w.]+)\.json", entry)
        if match and (_IS_RELEVANT.fullmatch(match[1]) or match[1] in listed):
            package = Package(name=match[1], version=match[2], build=match[3], installer="conda")
            if _IS_FRAMEWORK.fullmatch(package.name):
                package.requires.extend(_conda_requirements(f"{prefix}/conda-meta/{entry}"))
            packages.append(package)
            _refuse_if_too_many(len(packages), prefix)
    return packages


def _refuse_if_too_many(count: int, folder: str) -> None:
    if count > _MAX_PACKAGES:
        raise OSError(errno.E2BIG, f"more than {_MAX_PACKAGES} GPU packages", folder)


def _conda_requirements(record: str) -> list[str]:
    """Return a conda record's requirements. Its keys are sorted, so only its start is read."""
    try:
        with files.open_regular(record) as file:
            start = file.read(32 << 10).decode("ascii", "replace")
    except OSError:
        return []
    depends = start.partition('"depends"')[2].partition("]")[0]
    pairs = re.findall(r'"([\w-]+) ([<>=][\w.,<>=]{1,80})"', depends)
    return [name + bounds for name, bounds in pairs if _IS_RELEVANT.fullmatch(name)]
