"""Reads any GPU package from its declaration."""

import fnmatch
import os
import re

from gpufleet_agent.environments.packages import Installed, owner_of
from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.frameworks import common
from gpufleet_agent.libraries import native
from gpufleet_agent.system import files
from gpufleet_common.gpu_packages.declaration import GpuPackage
from gpufleet_proto.facts_pb2 import Build

_MAX_MATCHES = 16
_CHUNK_BYTES = 1 << 20
_MAX_CHUNKS = 512
# From CUDA 11, one name serves every minor.
_LINKED_CUDA = r"(?:cudart|cublas)(?:-\w+)?(?:\.so\.|64_)(1[1-9]|\d{1,2}\.\d)"


def read_declared(package: GpuPackage, site: SiteFolder, _sites: list[SiteFolder]) -> Build | None:
    """Return its build, or None if it is not installed, or only for the CPU."""
    parts = [r for r in site.installed if re.fullmatch(package.distributions, r.package.name)]
    by_preference = (
        [r for r in parts if re.fullmatch(pattern, r.package.name)]
        for pattern in package.main or (package.distributions,)
    )
    records = next(filter(None, by_preference), [])
    may_be_for_cpu = all(re.fullmatch(package.for_cpu, r.package.name) for r in parts)
    if not records or (may_be_for_cpu and not (package.gpu_module or package.cuda_files)):
        return None
    build = Build(framework=package.name, path=files.join(site.path, package.name))
    build.distribution, build.version = records[-1].package.name, records[-1].package.version
    with common.reading(build):
        stems = filter(None, (*package.extensions, package.gpu_module))
        modules = [_module(site.path, stem) for stem in stems]
        if not common.require(build, *modules):
            return None if may_be_for_cpu else build
        if len(records) > 1:
            writer = _last_to_write(records, modules).package
            build.distribution, build.version = writer.name, writer.version
        bundled = [path for glob in package.bundled for path in _matches(site.path, glob)]
        for path in (*bundled, *modules):
            common.add_entry_point(build, path)
        if cuda := _cuda_of(package, build, site.path):
            build.cuda_version = cuda[:16]
        elif may_be_for_cpu:
            return None
        build.uses_cuda = True
        search = package.search
        if search and search.text in common.first_text(f"{site.path}/{search.file}"):
            linked = (name for entry in build.entry_points for name in entry.needed)
            stems_linked = [re.sub(r"^lib|\.so.*|64_.*", "", name) for name in linked]
            build.preloads.extend(dict.fromkeys([*package.opens, *stems_linked]))
    return build


def _matches(site: str, glob: str) -> list[str]:
    found = [site]
    for part in glob.split("/"):
        if "*" in part:
            found = [
                files.join(folder, name)
                for folder in filter(files.is_dir, found)
                for name in fnmatch.filter(files.names_in(folder), part)
            ][:_MAX_MATCHES]
        else:
            found = [files.join(folder, part) for folder in found]
    return list(filter(files.is_file, found))


def _module(site: str, stem: str) -> str:
    """Return a compiled module's path, or the plainest that it could have if it is not there."""
    found = _matches(site, f"{stem}.*{native.EXTENSION[1:]}") or _matches(site, f"{stem}.dll")
    return found[0] if found else files.join(site, stem.replace("*", "") + native.EXTENSION)


def _last_to_write(records: list[Installed], modules: list[str]) -> Installed:
    """Tell apart builds for two CUDAs, which write over each other and each leave a record."""
    owners = [record for record in records if all(owner_of(path, [record]) for path in modules)]
    if len(owners) != 1:
        raise OSError(f"which of {len(records)} distributions wrote it cannot be told")
    return owners[0]


def _cuda_of(package: GpuPackage, build: Build, site: str) -> str | None:
    linked = " ".join(name for entry in build.entry_points for name in entry.needed)
    named = common.capture(r"-cu(?:da)?(1\d)(?!\d)", build.distribution)
    cuda = common.capture(_LINKED_CUDA, linked) or named
    if cuda or not package.cuda_pattern:
        return cuda
    if not package.cuda_files:
        return common.capture(package.cuda_pattern, "\n".join(files.names_in(site)))
    stating = [path for glob in package.cuda_files for path in _matches(site, glob)]
    return _capture_in_file(package.cuda_pattern, stating[0]) if stating else None


def _capture_in_file(pattern: str, path: str) -> str | None:
    """Search a file of any size and kind, a piece at a time."""
    with files.open_regular(path) as file:
        for _ in range(_MAX_CHUNKS):
            chunk = file.read(_CHUNK_BYTES)
            if match := re.search(pattern.encode(), chunk):
                return match[1].decode("ascii", "replace")
            if len(chunk) < _CHUNK_BYTES:
                return None
            # A match may lie across two pieces.
            file.seek(-256, os.SEEK_CUR)
    raise OSError(f"{path} is larger than the {_MAX_CHUNKS} MiB that are searched")
