"""Which build of JAX a list of packages installs."""

import re
from dataclasses import replace

from gpufleet_compat.catalogue.published_builds import releases
from gpufleet_compat.catalogue.release_search import newest
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.frameworks.jax.extras import declared_part, part_for_cuda
from gpufleet_compat.frameworks.resolving import Request
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import allows, joined

PLUGIN = re.compile(r"jax-cuda\d+-\w+")


def resolve(request: Request) -> ResolvedBuild:
    jax, jaxlib = request.wanted.get("jax"), request.wanted.get("jaxlib")
    plugins = [one for name, one in request.wanted.items() if PLUGIN.fullmatch(name)]
    parts = [one for one in (*plugins, jaxlib, jax) if one]
    native = _leading_part(parts)
    extras = " ".join(extra for one in parts for extra in one.extras)
    asked = re.search(r"cuda(\d\d)?", " ".join([*(one.name for one in plugins), extras]))
    with_cuda = bool(re.search(r"cuda(\d\d)?(-pip)?( |$)", extras))
    if jaxlib and jaxlib.variant:
        choice = request.choose(jaxlib, "jaxlib", jaxlib.variant, with_cuda=with_cuda)
    elif asked and request.os == "linux":
        version = native.version or newest(native, releases("jax", "any"), None)
        declared = declared_part(version, jax.extras) if jax and not plugins else None
        part = declared or part_for_cuda(asked[1] or "", version, with_cuda=with_cuda)
        if native is jax and native.version:
            native = replace(native, version=part.version or native.version)
        choice = request.choose(native, part.distribution, part.variant, with_cuda=part.with_cuda)
    else:
        # conda's build string is on jaxlib, even where only jax has a version.
        native = replace(native, conda_build=(jaxlib or native).conda_build)
        choice = request.choose(native, "jaxlib")
    if jax and not jax.version and not allows(jax.bounds, choice.version):
        return replace(choice, version=newest(jax, releases("jax", "any"), None) or choice.version)
    return replace(choice, version=jax.version) if jax and jax.version else choice


def _leading_part(parts: list[PackageSpec]) -> PackageSpec:
    """Return the one of JAX's parts whose version pip makes the others follow."""
    bounds = joined(*(part.bounds for part in parts))
    pinned = next((part for part in parts if part.version), None)
    if pinned and (pinned.name != "jax" or allows(bounds, pinned.version)):
        return pinned
    bounded = next((part for part in parts if part.bounds), parts[0])
    return replace(bounded, bounds=bounds)
