"""The build that a requirement on a framework resolves to."""

from dataclasses import dataclass

from gpufleet_compat.catalogue.published_builds import PublishedBuild


@dataclass(frozen=True)
class ResolvedBuild:
    framework: str
    version: str
    # None if the catalogue cannot tell what would be installed; `doubt` then says why.
    row: PublishedBuild | None
    # Whether pip would install NVIDIA's libraries along with it.
    with_cuda: bool = False
    version_is_assumed: bool = False
    # Whether `row` is a neighbouring release that stands in for one that is not catalogued.
    build_is_assumed: bool = False
    from_conda: bool = False
    # The name of a distribution that installs no code at this version.
    placeholder: str = ""
    doubt: str = ""
