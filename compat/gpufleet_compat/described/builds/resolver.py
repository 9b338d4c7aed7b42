"""Resolves package specs to published builds."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import get_close_matches

from gpufleet_compat.catalogue.addon_fit import cuda_of_variant
from gpufleet_compat.catalogue.published_builds import PublishedBuild, releases
from gpufleet_compat.catalogue.release_search import (
    newest,
    no_such_build_text,
    row_before,
    row_of,
    variants_around,
)
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.conda import conda_build_of
from gpufleet_compat.described.builds.declared import declared_ranges, fits
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import is_older, release_tuple, tagged
from gpufleet_proto.errors import InputError

_MAX_TYPED = 20
_SPELLINGS = [name for framework in FRAMEWORKS.values() for name in framework.spellings]
_LOOKALIKES = re.compile("|".join(framework.lookalikes for framework in FRAMEWORKS.values()))
_OWN_TAG = re.compile(r"cpu|cu\d+|cuda[\d.a-z]+")


def refuse_misspelt_framework(names: Collection[str]) -> None:
    # A long list was not typed, and may hold any real name: conda's jxrlib is no typo.
    if any(map(framework_of, names)) or len(names) > _MAX_TYPED:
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

    def builds(self) -> list[ResolvedBuild]:
        return [build for build in map(self._resolve, FRAMEWORKS.values()) if build]

    def _resolve(self, framework: Framework) -> ResolvedBuild | None:
        parts = [spec for name, spec in self.wanted.items() if framework.owns(name)]
        if from_source := [spec for spec in parts if spec.kind != "release"]:
            doubt = f"'{from_source[-1].line}' is no published build"
            return ResolvedBuild(framework.name, "", None, doubt=doubt)
        return framework.resolve(self) if parts else None

    def choose(
        self,
        spec: PackageSpec,
        distribution: str,
        variant: str | None = None,
        *,
        with_cuda: bool = False,
    ) -> ResolvedBuild:
        """Return the build of `distribution` that pip or conda would install for `spec`."""
        framework = FRAMEWORKS[framework_of(spec.name) or spec.name]
        rows = [row for row in releases(distribution, self.os) if variant in (None, row.variant)]
        is_assumed = len(release_tuple(spec.version)) < 2
        version = self._newest(spec, rows) if is_assumed else spec.version
        own = row_of(distribution, version, self.os, variant)
        row = self._row_to_judge(spec, distribution, variant, own, rows)
        if spec.variant and not _OWN_TAG.fullmatch(spec.variant):
            doubt = f"Builds tagged +{spec.variant} are not in the catalogue"
            return ResolvedBuild(framework.name, version, None, doubt=doubt)
        if not row:
            doubt = self._doubt(spec, distribution, variant)
            return ResolvedBuild(framework.name, version, None, doubt=doubt)
        as_earlier = spec.is_nightly and self.nightly_is_early
        exact = version if len(release_tuple(version)) > 2 and not as_earlier else row.version
        build = ResolvedBuild(
            framework.name,
            tagged(exact, variant if framework.states_variant else None),
            row,
            with_cuda,
            version_is_assumed=is_assumed,
            build_is_assumed=spec.is_nightly or row is not own,
        )
        if spec.conda_build is None:
            return build
        return conda_build_of(build, row, spec, self.wanted)

    def _newest(self, spec: PackageSpec, rows: list[PublishedBuild]) -> str:
        """Return the newest version whose own requirements fit the other lines, if any does."""
        fitting = [
            row
            for row in rows
            if row.was_read
            and fits(declared_ranges(row, self.os, self.python, spec.extras), self.wanted)
        ]
        best = newest(spec, rows, self.python)
        is_ruled_out = any(row.was_read and row.version == best for row in rows) and not any(
            row.version == best for row in fitting
        )
        return (newest(spec, fitting, self.python) if is_ruled_out else "") or best

    def _row_to_judge(
        self,
        spec: PackageSpec,
        distribution: str,
        variant: str | None,
        own: PublishedBuild | None,
        rows: list[PublishedBuild],
    ) -> PublishedBuild | None:
        """Return `own`, the release's row, or a neighbour's for a nightly or a very old release."""
        if spec.is_nightly and spec.version:
            # Nightlies also carry tags that the release then drops.
            is_known = own or row_of(distribution, spec.version, self.os, None)
            before = row_before(distribution, spec.version, self.os, variant) if is_known else None
            return (before or own) if self.nightly_is_early else (own or before)
        if not own and rows and _is_native(distribution):
            # Its tag, or the lack of one, says which CUDA it is for, but not cuDNN's minor.
            if is_older(spec.version, rows[0].version):
                cudnn = rows[0].cudnn and rows[0].cudnn.partition(".")[0]
                return replace(rows[0], version=spec.version, cudnn=cudnn)
        around = [] if own else variants_around(distribution, spec.version, self.os, variant)
        if variant and len(around) == 2 and around[0].sass == around[1].sass:
            return replace(around[0], variant=variant, cuda=cuda_of_variant(variant))
        return own

    def _doubt(self, spec: PackageSpec, distribution: str, variant: str | None) -> str:
        """Return why a build is unknown. Raise InputError if the catalogue rules it out."""
        rows = releases(distribution, self.os)
        if not rows or (variant and _is_native(distribution) and self.os == "windows"):
            return f"This build of {distribution} is not published for {self.os.title()}"
        if is_older(rows[-1].version, spec.version):
            return f"{distribution} {spec.version} is newer than the catalogue"
        if is_older(spec.version, rows[0].version):
            return f"{distribution} {spec.version} is older than the catalogue"
        if spec.is_nightly:
            return "This nightly build is like no release in the catalogue"
        if variants_around(distribution, spec.version, self.os, variant):
            return f"The catalogue lacks {distribution} {tagged(spec.version, variant)}"
        version = spec.version or spec.bounds
        raise InputError(no_such_build_text(distribution, version, variant, self.os))


def _is_native(distribution: str) -> bool:
    return any(distribution == framework.native_distribution for framework in FRAMEWORKS.values())
