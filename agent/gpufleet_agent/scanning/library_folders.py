"""Reads the folders that an environment's loader may search, or that may hold a stray copy."""

from collections.abc import Iterable

from gpufleet_agent.environments.packages import size_of
from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.compilers import may_have_compiler_parts, read_compiler_parts
from gpufleet_agent.libraries.folders import read_folders, search_folders
from gpufleet_agent.libraries.system import toolkit_roots
from gpufleet_agent.system import files, paths
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_proto.facts_pb2 import CompilerPart, Environment, Folder, Library
from gpufleet_proto.variables import xla_data_folder

# Real environments take less than a quarter of this.
MAX_FACTS_BYTES = 1 << 20
_CONDA_COMPILERS = ("cuda-nvcc-tools", "cuda-nvcc", "cudatoolkit-dev")


def candidate_folders(environment: Environment, sites: list[SiteFolder], home: str) -> list[Folder]:
    builds = [build for site in environment.sites for build in site.builds]
    settings = [dict(source.variables) for source in environment.variable_sources]
    settings += [dict(outcome.difference.variables) for outcome in environment.modules.outcomes]
    pip_roots = [root for site in sites for root in files.paths_in(f"{site.path}/nvidia")]
    toolkits = [root for values in settings for root in native.toolkits_named_by(values)]

    searched = search_folders(environment.interpreter)
    searched += [path for preload in environment.preloads for path in search_folders(preload)]
    for build in builds:
        searched += [path for entry in build.entry_points for path in search_folders(entry)]
    modules = [m for site in environment.sites for d in site.distributions for m in d.modules]
    searched += [path for module in modules for path in search_folders(module.library)]
    searched += native.searched_folders(environment)
    searched += [files.join(root, sub) for root in pip_roots for sub in native.PIP_FOLDERS]
    # Where cuSPARSELt's first wheels put it.
    searched += [files.join(site.path, "cusparselt/lib") for site in sites]
    searched.append(files.join(environment.path, "lib"))
    # A home changes all day, and a copy unpacked in it only affects the wording of a fix.
    with files.recording():
        unpacked = [r for sub in native.UNPACKED_IN for r in toolkit_roots(files.join(home, sub))]
    searched += [path for root in [*toolkits, *unpacked] for path in native.toolkit_folders(root)]

    own_root = files.join(environment.path, native.CONDA_ROOT).rstrip("/") or "/"
    roots = [*filter(may_have_compiler_parts, pip_roots), *toolkits, own_root]
    roots += filter(None, (xla_data_folder(values.get("XLA_FLAGS", "")) for values in settings))
    roots += [build.toolkit_path for build in builds if build.toolkit_path]
    shipped = [folder for package in GPU_PACKAGES for folder in package.compiler_folders]
    roots += [f"{site.path}/{folder}" for site in sites for folder in shipped]
    programs = [path for values in settings for path in paths.folders_in(values.get("PATH", ""))]

    folders = read_folders(searched) + read_compiler_parts(map(paths.tidy, roots), programs)
    if sum(facts.ByteSize() for facts in (environment, *folders)) > MAX_FACTS_BYTES:
        raise OSError(f"its search paths and libraries take more than {MAX_FACTS_BYTES >> 10} KiB")
    _attribute_to_packages(folders, sites, environment)
    return folders


def _attribute_to_packages(
    folders: list[Folder], sites: Iterable[SiteFolder], environment: Environment
) -> None:
    """Set each file's package and version, which pip's file names do not show."""
    recorded = {
        (path, size): installed.package
        for site in sites
        for installed in site.installed
        if installed.package.name.startswith("nvidia-") and "cccl" not in installed.package.name
        for path, size in installed.recorded_sizes().items()
    }
    conda_versions = [p.version for p in environment.conda_packages if p.name in _CONDA_COMPILERS]
    conda_root = files.join(environment.path, native.CONDA_ROOT)
    conda_ptxas = files.join(conda_root, f"bin/{native.PTXAS}")
    for folder in folders:
        contents: list[Library | CompilerPart] = [*folder.libraries, *folder.compiler_parts]
        for file in contents:
            real_path = files.real_path(file.path)
            # Two packages may claim one file, so the size must match too.
            package = recorded.get((real_path, size_of(real_path)))
            if package and isinstance(file, Library):
                file.package.name, file.package.version = package.name, package.version
            if package and not file.version:
                file.version = package.version
            elif conda_versions and file.path == conda_ptxas:
                file.version = conda_versions[0]
