"""What a framework is given to find its published build in a list of packages."""

from collections.abc import Mapping
from typing import Protocol

from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.model.package_spec import PackageSpec


class Request(Protocol):
    @property
    def wanted(self) -> Mapping[str, PackageSpec]: ...

    @property
    def os(self) -> str: ...

    def choose(
        self,
        wanted: PackageSpec,
        distribution: str,
        variant: str | None = None,
        *,
        with_cuda: bool = False,
    ) -> ResolvedBuild:
        """Return the build of `distribution` that pip or conda would install for `wanted`."""
