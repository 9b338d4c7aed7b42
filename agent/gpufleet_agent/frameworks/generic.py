"""Reads any GPU package from its declaration."""

import re

from gpufleet_agent.environments.packages import owner_of
from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.frameworks import common
from gpufleet_agent.system import files
from gpufleet_common.gpu_packages.declaration import GpuPackage
from gpufleet_proto.facts_pb2 import Build


def read_declared(package: GpuPackage, site: SiteFolder, _sites: list[SiteFolder]) -> Build | None:
    records = [r for r in site.installed if re.fullmatch(package.distributions, r.package.name)]
    if not records:
        return None
    build = Build(framework=package.name, path=files.join(site.path, package.name))
    build.distribution, build.version = records[-1].package.name, records[-1].package.version
    with common.reading(build):
        modules = [common.extension_module(f"{site.path}/{stem}") for stem in package.extensions]
        if not common.require(build, f"{build.path}/__init__.py", *modules):
            return build
        if len(records) > 1:
            # Builds for two CUDAs write over each other, and each leaves its record.
            owners = [r.package for r in records if all(owner_of(path, [r]) for path in modules)]
            if len(owners) != 1:
                raise OSError(f"which of {len(records)} distributions wrote it cannot be told")
            build.distribution, build.version = owners[0].name, owners[0].version
        for module in modules:
            common.add_entry_point(build, module)
        stated = f"{build.distribution}=={build.version}\n"
        stated += common.first_text(f"{site.path}/{package.cuda_file}") if package.cuda_file else ""
        linked = " ".join(name for entry in build.entry_points for name in entry.needed)
        cuda = package.cuda_pattern and common.capture(package.cuda_pattern, stated)
        # From CUDA 11, one soname serves every minor.
        if cuda := cuda or common.capture(r"libcudart\S*\.so\.(1[1-9]|[\d.]+)", linked):
            build.uses_cuda, build.cuda_version = True, cuda[:16]
    return build
