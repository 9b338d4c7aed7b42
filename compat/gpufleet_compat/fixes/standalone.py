"""Fixes for a standalone package's missing libraries that are better than installing CUDA."""

from collections.abc import Sequence

from gpufleet_compat.catalogue.addon_fit import has_wheel_for
from gpufleet_compat.catalogue.published_addons import addon_releases
from gpufleet_compat.fixes import steps
from gpufleet_compat.fixes.installing import PIP_COMPONENTS
from gpufleet_compat.fixes.version_ranges import libraries_of
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import is_older, release_tuple
from gpufleet_compat.stack import Stack


def for_standalone(stack: Stack, missing: Sequence[str]) -> Fix | None:
    if not stack.framework.package.standalone or stack.install.conda_package:
        return None
    if not libraries_of(missing) <= PIP_COMPONENTS.keys():
        whole = f"{stack.framework.installed_as(stack.build)}=={stack.build.version}"
        return steps.fix(stack, "Install it with all that it requires.", steps.install(whole))
    return _release_for_framework(stack)


def _release_for_framework(stack: Stack) -> Fix | None:
    """Match the framework beside it, whose own libraries another major of them could replace."""
    install = stack.install
    for build in install.imports.builds():
        other = FRAMEWORKS.get(build.framework)
        if not other or other.package.standalone or not build.uses_cuda:
            continue
        theirs = other.needs(Install(install.environment, install.imports, build, install.os))
        wanted = theirs.cuda, theirs.cudnn
        if _same_majors((stack.needs.cuda, stack.needs.cudnn), wanted):
            continue
        fitting = [
            row.version
            for row in addon_releases(stack.build.distribution, install.os)
            if row.cuda and not row.variant and _same_majors((row.cuda, row.cudnn), wanted)
            if row.version != stack.build.version
            if has_wheel_for(row, install.environment.python_version)
        ]
        if fitting:
            # The nearest release, and a newer one before an older.
            version = next((v for v in fitting if is_older(stack.build.version, v)), fitting[-1])
            advice = f"Install a release for the CUDA and cuDNN that {other.title} uses."
            return steps.fix(stack, advice, steps.install(f"{stack.build.distribution}=={version}"))
    return None


def _same_majors(ours: Sequence[str | None], theirs: Sequence[str | None]) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(release_tuple(a)[:1] == release_tuple(b)[:1] for a, b in pairs if a and b)
