"""Which published builds a list of packages stands for."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import get_close_matches

from gpufleet_compat.catalogue.published_builds import Published, releases
from gpufleet_compat.catalogue.release_search import newest, no_such_build, row_before, row_of
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.conda import as_conda_builds_it
from gpufleet_compat.described.builds.declared import declared_ranges, fits
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import (
    is_older,
    release_tuple,
    tagged,
)
from gpufleet_proto.errors import InputError

_SPELLINGS = [name for framework in FRAMEWORKS.values() for name in framework.spellings]
_LOOKALIKES = re.compile("|".join(framework.lookalikes for framework in FRAMEWORKS.values()))
_OWN_TAG = re.compile(r"cpu|cu\d+|cuda[\d.a-z]+")


def refuse_misspelt_framework(names: Collection[str]) -> None:
    if any(map(framework_of, names)):
        return
    for name in names:
        close = get_close_matches(name, _SPELLINGS, n=1, cutoff=0.8)
        if close and not _LOOKALIKES.fullmatch(name):
            raise InputError(f"No framework is called '{name}'. Did you mean {close[0]}?")


@dataclass(frozen=True)
class Resolver:
    wanted: dict[str, PackageSpec]
    os: str
    python: str | None
    # A nightly build lies between two releases. This takes it for the earlier one.
    nightly_is_early: bool = False

    def choices(self) -> list[ResolvedBuild]:
        return [choice for choice in map(self._choice, FRAMEWORKS.values()) if choice]

    def _choice(self, framework: Framework) -> ResolvedBuild | None:
        parts = [wanted for name, wanted in self.wanted.items() if framework.owns(name)]
        if from_source := [wanted for wanted in parts if wanted.kind != "release"]:
            doubt = f"'{from_source[-1].line}' is no published build"
            return ResolvedBuild(framework.name, "", None, doubt=doubt)
        return framework.resolve(self) if parts else None

    def choose(
        self,
        wanted: PackageSpec,
        distribution: str,
        variant: str | None = None,
        *,
        with_cuda: bool = False,
    ) -> ResolvedBuild:
        """Return the build of `distribution` that pip or conda would install for `wanted`."""
        framework = FRAMEWORKS[framework_of(wanted.name) or wanted.name]
        rows = [row for row in releases(distribution, self.os) if variant in (None, row.variant)]
        is_assumed = len(release_tuple(wanted.version)) < 2
        version = self._newest(wanted, rows) if is_assumed else wanted.version
        own = row_of(distribution, version, self.os, variant)
        row = self._stand_in(wanted, distribution, variant, own, rows)
        if wanted.variant and not _OWN_TAG.fullmatch(wanted.variant):
            doubt = f"Builds tagged +{wanted.variant} are not in the catalogue"
            return ResolvedBuild(framework.name, version, None, doubt=doubt)
        if not row:
            return ResolvedBuild(
                framework.name, version, None, doubt=self._doubt(wanted, distribution, variant)
            )
        as_earlier = wanted.is_nightly and self.nightly_is_early
        exact = version if len(release_tuple(version)) > 2 and not as_earlier else row.version
        choice = ResolvedBuild(
            framework.name,
            tagged(exact, variant if framework.states_variant else None),
            row,
            with_cuda,
            version_is_assumed=is_assumed,
            build_is_assumed=wanted.is_nightly or row is not own,
        )
        if wanted.conda_build is None:
            return choice
        return as_conda_builds_it(choice, row, wanted, self.wanted)

    def _newest(self, wanted: PackageSpec, rows: list[Published]) -> str:
        """pip goes back to a release whose own requirements fit the other lines, if any does."""
        fitting = [
            row
            for row in rows
            if row.was_read
            and fits(declared_ranges(row, self.os, self.python, wanted.extras), self.wanted)
        ]
        best = newest(wanted, rows, self.python)
        is_ruled_out = any(row.was_read and row.version == best for row in rows) and not any(
            row.version == best for row in fitting
        )
        return (newest(wanted, fitting, self.python) if is_ruled_out else "") or best

    def _stand_in(
        self,
        wanted: PackageSpec,
        distribution: str,
        variant: str | None,
        own: Published | None,
        rows: list[Published],
    ) -> Published | None:
        """The row to judge by, which is `own` for a release that the catalogue has."""
        if wanted.is_nightly and wanted.version:
            # Nightlies also carry tags that the release then drops.
            is_known = own or row_of(distribution, wanted.version, self.os, None)
            before = (
                row_before(distribution, wanted.version, self.os, variant) if is_known else None
            )
            return (before or own) if self.nightly_is_early else (own or before)
        if not own and rows and _is_native(distribution):
            # Its tag, or the lack of one, says which CUDA it is for, but not cuDNN's minor.
            if is_older(wanted.version, rows[0].version):
                cudnn = rows[0].cudnn and rows[0].cudnn.partition(".")[0]
                return replace(rows[0], version=wanted.version, cudnn=cudnn)
        return own

    def _doubt(self, wanted: PackageSpec, distribution: str, variant: str | None) -> str:
        """Beyond the catalogue a release may well exist. Within it, one that is not listed is a
        slip."""
        rows = releases(distribution, self.os)
        if not rows or (variant and _is_native(distribution) and self.os == "windows"):
            return f"This build of {distribution} is not published for {self.os.title()}"
        if is_older(rows[-1].version, wanted.version):
            return f"{distribution} {wanted.version} is newer than the catalogue"
        if is_older(wanted.version, rows[0].version):
            return f"{distribution} {wanted.version} is older than the catalogue"
        if wanted.is_nightly:
            return "This nightly build is like no release in the catalogue"
        version = wanted.version or wanted.bounds
        raise InputError(no_such_build(distribution, version, variant, self.os))


def _is_native(distribution: str) -> bool:
    return any(distribution == framework.native_distribution for framework in FRAMEWORKS.values())
