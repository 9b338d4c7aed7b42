"""Which build of PyTorch a list of packages installs, from PyPI or from its own index."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpufleet_compat.catalogue.published_builds import releases
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.frameworks.resolving import Request
from gpufleet_compat.model.package_spec import conda_cuda_version
from gpufleet_compat.model.versions import release_tuple, satisfies

_INDEX = re.compile(r"download\.pytorch\.org/whl/(?:nightly/|test/)?(cu\d+|cpu|rocm[\d.]*|xpu)\b")
_MAIN_INDEX = re.compile(r"(?:^|\s)(?:-i|--index-url)[=\s]*\S*download\.pytorch\.org/")


def indexes_in(lines: Sequence[str]) -> tuple[tuple[str, ...], bool]:
    """Return PyTorch's indexes that the lines name, in pip's order, and whether PyPI counts too."""
    text = "\n".join(line for line in lines if ".whl" not in line)
    indexes = tuple(sorted(set(_INDEX.findall(text)), reverse=True))
    return indexes, not (indexes and _MAIN_INDEX.search(text)) or "--extra-index-url" in text


def resolve(request: Request) -> ResolvedBuild:
    spec = request.wanted["torch"]
    indexes = spec.indexes
    if spec.conda_build is not None:
        # Left free, conda takes the last release that was built for the CUDA beside it.
        indexes = (
            () if spec.version else ("cu" + conda_cuda_version(request.wanted).replace(".", ""),)
        )
    served = {
        row.variant
        for row in releases("torch", request.os)
        if satisfies(row.version, spec.bounds)
        and release_tuple(spec.version)[:2] in ((), release_tuple(row.version)[:2])
    }
    # pip falls back on PyPI for a release that PyTorch's index lacks.
    index = next((i for i in indexes if i in served or not i.startswith(("cu", "cpu"))), "")
    is_missing = index not in served if index else not spec.is_on_pypi
    if is_missing and not spec.variant and spec.conda_build is None and not spec.is_nightly:
        doubt = f"The catalogue has no such torch in PyTorch's index {index or indexes[0]}"
        return ResolvedBuild("torch", spec.version, None, doubt=doubt)
    spec = replace(spec, indexes=(index,) if index else ())
    return request.choose(spec, "torch", spec.variant or index or None)
