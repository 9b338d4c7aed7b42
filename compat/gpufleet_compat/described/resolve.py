"""Which published builds a list of packages stands for."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import get_close_matches

from gpufleet_compat.catalogue.published_builds import PLACEHOLDER, Published, releases
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.conda import as_conda_builds_it, cuda_beside
from gpufleet_compat.described.declared import declared_ranges, fits
from gpufleet_compat.described.jax_extras import declared_part, part_for_cuda
from gpufleet_compat.described.releases import newest, no_such_build, row_before, row_of
from gpufleet_compat.frameworks import framework_of as framework_of
from gpufleet_compat.frameworks.jax import PLUGIN
from gpufleet_compat.frameworks.tensorflow import FOLLOWS, FORKS
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import (
    allows,
    is_older,
    joined,
    release_tuple,
    satisfies,
    tagged,
)
from gpufleet_proto.errors import InputError

_NAMES = ("tensorflow", "tensorflow-gpu", "tensorflow-cpu", "torch", "pytorch", "jaxlib")
# Packages that are named like a framework and are no slip of the finger.
_RELATIVES = re.compile(
    r"tensorflow-(?![cgpu]{2,4}$).+|tensorboard.*|tensorflowjs|torchx|(py)?torch..+"
)
_OWN_TAG = re.compile(r"cpu|cu\d+|cuda[\d.a-z]+")


def refuse_misspelt_framework(names: Collection[str]) -> None:
    if any(map(framework_of, names)):
        return
    for name in names:
        close = get_close_matches(name, _NAMES, n=1, cutoff=0.8)
        if close and not _RELATIVES.fullmatch(name):
            raise InputError(f"No framework is called '{name}'. Did you mean {close[0]}?")


@dataclass(frozen=True)
class Resolver:
    wanted: dict[str, PackageSpec]
    os: str
    python: str | None
    # A nightly build lies between two releases. This takes it for the earlier one.
    nightly_is_early: bool = False

    def choices(self) -> list[ResolvedBuild]:
        from_source = {
            framework: ResolvedBuild(
                framework, "", None, doubt=f"'{wanted.line}' is no published build"
            )
            for name, wanted in self.wanted.items()
            if wanted.kind != "release" and (framework := framework_of(name))
        }
        choosers = {"tensorflow": self._tensorflow, "torch": self._torch, "jax": self._jax}
        choices = (from_source.get(framework) or choose() for framework, choose in choosers.items())
        return [choice for choice in choices if choice]

    def _tensorflow(self) -> ResolvedBuild | None:
        if fork := next((one for one in self.wanted.values() if FORKS.fullmatch(one.name)), None):
            doubt = f"{fork.name} is not in the catalogue"
            return ResolvedBuild("tensorflow", fork.version, None, doubt=doubt)
        listed = [self.wanted[name] for name in FOLLOWS if name in self.wanted]
        if len(listed) == 1 and _is_placeholder(listed[0]):
            return ResolvedBuild("tensorflow", PLACEHOLDER[1], None, is_placeholder=True)
        listed.sort(key=self._is_retired_name)
        choices = [
            self._choose("tensorflow", one, self._followed(one), None, "and-cuda" in one.extras)
            for one in listed
        ]
        # They write over each other, and whoever lists both means the one for the GPU.
        best = min(choices, key=lambda one: (not one.row, not _has_cuda(one)), default=None)
        return replace(best, build_is_assumed=True) if best and len(choices) > 1 else best

    def _is_retired_name(self, wanted: PackageSpec) -> bool:
        """tensorflow-gpu ended, but conda and people still use its name for later releases."""
        last = releases("tensorflow-gpu", self.os)[-1].version
        return FOLLOWS[wanted.name] == "tensorflow-gpu" and is_older(last, wanted.release)

    def _followed(self, wanted: PackageSpec) -> str:
        return "tensorflow" if self._is_retired_name(wanted) else FOLLOWS[wanted.name]

    def _torch(self) -> ResolvedBuild | None:
        wanted = self.wanted.get("torch")
        if not wanted:
            return None
        indexes = wanted.indexes
        if wanted.conda_build is not None:
            # Left free, conda takes the last release that was built for the CUDA beside it.
            indexes = () if wanted.version else ("cu" + cuda_beside(self.wanted).replace(".", ""),)
        served = {
            row.variant
            for row in releases("torch", self.os)
            if satisfies(row.version, wanted.bounds)
            and release_tuple(wanted.version)[:2] in ((), release_tuple(row.version)[:2])
        }
        # pip falls back on PyPI for a release that PyTorch's index lacks.
        index = next((i for i in indexes if i in served or not i.startswith(("cu", "cpu"))), "")
        is_missing = index not in served if index else not wanted.is_on_pypi
        if (
            is_missing
            and not wanted.variant
            and wanted.conda_build is None
            and not wanted.is_nightly
        ):
            doubt = f"The catalogue has no such torch in PyTorch's index {index or indexes[0]}"
            return ResolvedBuild("torch", wanted.version, None, doubt=doubt)
        wanted = replace(wanted, indexes=(index,) if index else ())
        return self._choose("torch", wanted, "torch", wanted.variant or index or None, False)

    def _jax(self) -> ResolvedBuild | None:
        jax, jaxlib = self.wanted.get("jax"), self.wanted.get("jaxlib")
        plugins = [one for name, one in self.wanted.items() if PLUGIN.fullmatch(name)]
        parts = [one for one in (*plugins, jaxlib, jax) if one]
        if not parts:
            return None
        native = _leading_part(parts)
        extras = " ".join(extra for one in parts for extra in one.extras)
        asked = re.search(r"cuda(\d\d)?", " ".join([*(one.name for one in plugins), extras]))
        with_cuda = bool(re.search(r"cuda(\d\d)?(-pip)?( |$)", extras))
        if jaxlib and jaxlib.variant:
            choice = self._choose("jax", jaxlib, "jaxlib", jaxlib.variant, with_cuda)
        elif asked and self.os == "linux":
            version = native.version or newest(native, releases("jax", "any"), None)
            declared = declared_part(version, jax.extras) if jax and not plugins else None
            part = declared or part_for_cuda(asked[1] or "", version, with_cuda=with_cuda)
            if native is jax and native.version:
                native = replace(native, version=part.version or native.version)
            choice = self._choose("jax", native, part.distribution, part.variant, part.with_cuda)
        else:
            # conda's build string is on jaxlib, even where only jax has a version.
            native = replace(native, conda_build=(jaxlib or native).conda_build)
            choice = self._choose("jax", native, "jaxlib", None, False)
        if jax and not jax.version and not allows(jax.bounds, choice.version):
            return replace(
                choice, version=newest(jax, releases("jax", "any"), None) or choice.version
            )
        return replace(choice, version=jax.version) if jax and jax.version else choice

    def _choose(
        self,
        framework: str,
        wanted: PackageSpec,
        distribution: str,
        variant: str | None,
        with_cuda: bool,
    ) -> ResolvedBuild:
        rows = [row for row in releases(distribution, self.os) if variant in (None, row.variant)]
        is_assumed = len(release_tuple(wanted.version)) < 2
        version = self._newest(wanted, rows) if is_assumed else wanted.version
        own = row_of(distribution, version, self.os, variant)
        row = self._stand_in(wanted, distribution, variant, own, rows)
        if wanted.variant and not _OWN_TAG.fullmatch(wanted.variant):
            doubt = f"Builds tagged +{wanted.variant} are not in the catalogue"
            return ResolvedBuild(framework, version, None, doubt=doubt)
        if not row:
            return ResolvedBuild(
                framework, version, None, doubt=self._doubt(wanted, distribution, variant)
            )
        as_earlier = wanted.is_nightly and self.nightly_is_early
        exact = version if len(release_tuple(version)) > 2 and not as_earlier else row.version
        choice = ResolvedBuild(
            framework,
            tagged(exact, variant if framework == "torch" else None),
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
        if not own and rows and distribution == "jaxlib":
            # Its tag, or the lack of one, says which CUDA it is for, but not cuDNN's minor.
            if is_older(wanted.version, rows[0].version):
                cudnn = rows[0].cudnn and rows[0].cudnn.partition(".")[0]
                return replace(rows[0], version=wanted.version, cudnn=cudnn)
        return own

    def _doubt(self, wanted: PackageSpec, distribution: str, variant: str | None) -> str:
        """Beyond the catalogue a release may well exist. Within it, one that is not listed is a
        slip."""
        rows = releases(distribution, self.os)
        if not rows or (variant and distribution == "jaxlib" and self.os == "windows"):
            return f"This build of {distribution} is not published for {self.os.title()}"
        if is_older(rows[-1].version, wanted.version):
            return f"{distribution} {wanted.version} is newer than the catalogue"
        if is_older(wanted.version, rows[0].version):
            return f"{distribution} {wanted.version} is older than the catalogue"
        if wanted.is_nightly:
            return "This nightly build is like no release in the catalogue"
        version = wanted.version or wanted.bounds
        raise InputError(no_such_build(distribution, version, variant, self.os))


def _leading_part(parts: list[PackageSpec]) -> PackageSpec:
    """Return the one of JAX's parts whose version pip makes the others follow."""
    bounds = joined(*(part.bounds for part in parts))
    pinned = next((part for part in parts if part.version), None)
    if pinned and (pinned.name != "jax" or allows(bounds, pinned.version)):
        return pinned
    bounded = next((part for part in parts if part.bounds), parts[0])
    return replace(bounded, bounds=bounds)


def _is_placeholder(wanted: PackageSpec) -> bool:
    """conda's package of that name and version is a real one."""
    name, version = PLACEHOLDER
    is_pips = wanted.conda_build is None and not wanted.is_spelt_for_conda
    is_pinned = (*release_tuple(wanted.release), 0)[:3] == release_tuple(version)
    earlier = (row.version for row in releases(name, "linux"))
    is_all_that_fits = wanted.bounds and not any(satisfies(one, wanted.bounds) for one in earlier)
    return bool(
        (wanted.name, is_pips) == (name, True)
        and (is_pinned or (is_all_that_fits and satisfies(version, wanted.bounds)))
    )


def _has_cuda(choice: ResolvedBuild) -> bool:
    return bool(choice.row and choice.row.cuda)
