"""What `jax[cuda12]` and its like install. Their meaning changed from release to release."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from gpufleet_compat.catalogue.published_builds import published, releases
from gpufleet_compat.model.requirements import parsed
from gpufleet_compat.model.versions import is_older


@dataclass(frozen=True)
class CudaPart:
    distribution: str
    variant: str | None = None
    # Empty if the extra does not say.
    version: str = ""
    with_cuda: bool = False


def declared_part(version: str, extras: Collection[str]) -> CudaPart | None:
    """By the requirements that this release of jax declares for these extras."""
    row = published("jax", version, "any")
    endings = tuple(f'extra == "{extra}"' for extra in extras)
    needed = list(parsed([text for text in row.requires if text.endswith(endings)] if row else []))
    with_cuda = any(one.name.startswith("nvidia-") or one.extras for one in needed)
    for one in needed:
        if re.fullmatch(r"jax-cuda\d+-plugin", one.name):
            return CudaPart(one.name, with_cuda=with_cuda)
        if tagged := re.fullmatch(r"==(.+)\+(cuda.+)", str(one.specifier)):
            return CudaPart("jaxlib", tagged[2], tagged[1], with_cuda)
    return None


def part_for_cuda(major: str, version: str, *, with_cuda: bool) -> CudaPart:
    """The plugin, or before there was one the last CUDA build of jaxlib. Either may be empty."""
    plugin = f"jax-cuda{major or 12}-plugin"
    first = next(iter(releases(plugin, "linux")), None)
    if first and not (version and is_older(version, first.version)):
        return CudaPart(plugin, with_cuda=with_cuda)
    variants = [
        row.variant
        for row in releases("jaxlib", "linux")
        if row.variant.startswith(f"cuda{major}") and not is_older(version or "99", row.version)
    ]
    return CudaPart("jaxlib", variants[-1] if variants else None, with_cuda=with_cuda)
