"""A package as a list of requirements asks for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpufleet_compat.model.versions import minor_of, release_tuple, tagged

# The packages by which conda picks a build's CUDA, in order of precedence.
CONDA_CUDAS = ("pytorch-cuda", "cuda-version", "cudatoolkit")


@dataclass(frozen=True)
class PackageSpec:
    """One mention of a package, or all of them merged."""

    # For a line that names no package, the line itself.
    name: str
    # Without its local tag; empty if only `bounds` are given.
    version: str = ""
    bounds: str = ""
    # "cu118" of "2.1.0+cu118".
    variant: str = ""
    # "cu118" and the like, for each of PyTorch's indexes that the list names.
    indexes: tuple[str, ...] = ()
    # False where one of those replaces PyPI.
    is_on_pypi: bool = True
    extras: frozenset[str] = field(default_factory=frozenset)
    # Set, though maybe empty, for a package that conda installs.
    conda_build: str | None = None
    # With one =, which pip would refuse.
    is_spelt_for_conda: bool = False
    # "url" is `name @ URL`; "unread" is an -e line, a bare URL or a path; "option" is a setting.
    kind: Literal["release", "url", "unread", "option"] = "release"
    # As it was written, for messages.
    line: str = ""

    @property
    def is_pinned(self) -> bool:
        """Whether it names one release. To conda, 1.26 is any 1.26.x."""
        is_conda = self.conda_build is not None or self.is_spelt_for_conda
        is_partial = self.version.replace(".", "").isdigit() and not self.variant
        is_short = len(release_tuple(self.version)) < (3 if is_conda else 2)
        return bool(self.version) and not (is_partial and is_short)

    @property
    def specifier(self) -> str:
        """The allowed versions, in pip's notation."""
        if self.is_pinned:
            return f"=={tagged(self.version, self.variant)}"
        return f"=={self.version}.*" if self.version else self.bounds

    @property
    def release(self) -> str:
        """The version, or as much of it as a wildcard fixes."""
        wildcard = re.fullmatch(r"==([\d.]+)\.\*", self.bounds)
        return wildcard[1] if wildcard else self.version

    @property
    def is_nightly(self) -> bool:
        return "dev" in self.version or "nightly" in self.name


def conda_cuda_version(packages: Mapping[str, PackageSpec]) -> str:
    versions = (packages[name].release for name in CONDA_CUDAS if name in packages)
    return minor_of(next(filter(None, versions), ""))
