"""A standalone GPU package's row, as the build that the frameworks' rules judge."""

import re
from collections.abc import Mapping

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import PublishedBuild
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.addons import ResolvedAddon, candidates, standalone_of
from gpufleet_compat.described.builds.declared import declared_ranges
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import prefix_matches


def standalone_build(
    addon: ResolvedAddon, wanted: Mapping[str, PackageSpec], os: str, python: str | None
) -> ResolvedBuild | None:
    """Return its build, or None if it is no standalone package or has no GPU code."""
    row, name = addon.row, standalone_of(addon.name)
    if not (row and name and (row.modules or row.cuda)):
        return None
    links = sorted({link for module in row.modules for link in module.links})
    if row.cudnn:
        links.append(nvidia.cudnn_file(int(row.cudnn), os, ""))
    cuda = _cuda_of(addon, links)
    if not cuda:
        return None
    code = next((module for module in reversed(row.modules) if module.sass), None)
    brought = declared_ranges(row, os, python, addon.extras)
    build = PublishedBuild(
        distribution=row.distribution,
        version=row.version,
        platform=row.platform,
        cuda=cuda,
        cudnn=next((nvidia.major_of(link) for link in links if nvidia.is_cudnn(link)), ""),
        sass=code.sass if code else [],
        ptx=code.ptx if code else [],
        links=links,
        # A documented row stands for a package that requires all the libraries that it needs.
        bundled=not row.was_read or any(n.startswith(("nvidia-", "cuda-")) for n in brought),
        pythons=[] if "-abi3-" in row.source else row.pythons,
        source=row.source,
        was_read=row.was_read,
    )
    version, is_assumed = row.version, addon.version_is_assumed
    mains = FRAMEWORKS[name].package.main
    if mains and not any(re.fullmatch(main, addon.name) for main in mains):
        # numba-cuda has releases of its own, which are not Numba's.
        spec = wanted.get(name) or PackageSpec(name)
        rows = candidates(spec, os, python)
        version, is_assumed = rows[-1].version if rows else spec.version, not spec.is_pinned
    return ResolvedBuild(name, version, build, version_is_assumed=is_assumed)


def _cuda_of(addon: ResolvedAddon, links: list[str]) -> str:
    """Return the CUDA that it states, or else the first of its major with the usual file names."""
    stated = addon.row.cuda if addon.row else ""
    linked = (nvidia.toolkits_with(name) for name in links if nvidia.library_of(name) == "cublas")
    words = " ".join([*sorted(addon.extras), addon.name])
    named = next((major for major in ("11", "12", "13") if major in words), "")
    major = (next(linked, None) or [named or stated])[0].partition(".")[0]
    if "." in stated and prefix_matches(stated, major):
        return stated
    return {"": "", "10": "10.2", "11": "11.2"}.get(major, f"{major}.0")
