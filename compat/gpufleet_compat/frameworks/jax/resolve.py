"""Which build of JAX a list of packages installs. What its extras mean has often changed."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from gpufleet_compat.catalogue.published_builds import published, releases
from gpufleet_compat.catalogue.release_search import newest
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.frameworks.resolving import Request
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import allows, intersect_ranges, is_older

PLUGIN = re.compile(r"jax-cuda\d+-\w+")


@dataclass(frozen=True)
class _CudaPart:
    distribution: str
    variant: str | None = None
    # Empty if the extra does not say.
    version: str = ""
    with_cuda: bool = False


def resolve(request: Request) -> ResolvedBuild:
    jax, jaxlib = request.wanted.get("jax"), request.wanted.get("jaxlib")
    plugins = [spec for name, spec in request.wanted.items() if PLUGIN.fullmatch(name)]
    parts = [spec for spec in (*plugins, jaxlib, jax) if spec]
    native = _leading_part(parts)
    extras = " ".join(extra for spec in parts for extra in spec.extras)
    asked = re.search(r"cuda(\d\d)?", " ".join([*(spec.name for spec in plugins), extras]))
    with_cuda = bool(re.search(r"cuda(\d\d)?(-pip)?( |$)", extras))
    if jaxlib and jaxlib.variant:
        build = request.choose(jaxlib, "jaxlib", jaxlib.variant, with_cuda=with_cuda)
    elif asked and request.os == "linux":
        version = native.version or newest(native, releases("jax", "any"), None)
        declared = _declared_part(version, jax.extras) if jax and not plugins else None
        part = declared or _part_for_cuda(asked[1] or "", version, with_cuda=with_cuda)
        if native is jax and native.version:
            native = replace(native, version=part.version or native.version)
        build = request.choose(native, part.distribution, part.variant, with_cuda=part.with_cuda)
    else:
        # conda's build string is on jaxlib, even where only jax has a version.
        native = replace(native, conda_build=(jaxlib or native).conda_build)
        build = request.choose(native, "jaxlib")
    if jax and not jax.version and not allows(jax.bounds, build.version):
        return replace(build, version=newest(jax, releases("jax", "any"), None) or build.version)
    return replace(build, version=jax.version) if jax and jax.version else build


def _leading_part(parts: list[PackageSpec]) -> PackageSpec:
    """Return the one of JAX's parts whose version pip makes the others follow."""
    bounds = intersect_ranges(*(part.bounds for part in parts))
    pinned = next((part for part in parts if part.version), None)
    if pinned and (pinned.name != "jax" or allows(bounds, pinned.version)):
        return pinned
    bounded = next((part for part in parts if part.bounds), parts[0])
    return replace(bounded, bounds=bounds)


def _declared_part(version: str, extras: Collection[str]) -> _CudaPart | None:
    """Return the CUDA part that this release of jax requires for these extras."""
    row = published("jax", version, "any")
    endings = tuple(f'extra == "{extra}"' for extra in extras)
    needed = list(
        parse_requirements([text for text in row.requires if text.endswith(endings)] if row else [])
    )
    with_cuda = any(req.name.startswith("nvidia-") or req.extras for req in needed)
    for req in needed:
        if re.fullmatch(r"jax-cuda\d+-plugin", req.name):
            return _CudaPart(req.name, with_cuda=with_cuda)
        if tagged := re.fullmatch(r"==(.+)\+(cuda.+)", str(req.specifier)):
            return _CudaPart("jaxlib", tagged[2], tagged[1], with_cuda)
    return None


def _part_for_cuda(major: str, version: str, *, with_cuda: bool) -> _CudaPart:
    """Return the plugin, or jaxlib's last CUDA build before it. Either argument may be empty."""
    plugin = f"jax-cuda{major or 12}-plugin"
    first = next(iter(releases(plugin, "linux")), None)
    if first and not (version and is_older(version, first.version)):
        return _CudaPart(plugin, with_cuda=with_cuda)
    variants = [
        row.variant
        for row in releases("jaxlib", "linux")
        if row.variant.startswith(f"cuda{major}") and not is_older(version or "99", row.version)
    ]
    return _CudaPart("jaxlib", variants[-1] if variants else None, with_cuda=with_cuda)
