"""The facts that an agent would read from a published build, a toolkit or a cuDNN."""

import re
from collections.abc import Iterable

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.fixes.installing import PIP_COMPONENTS
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.requirements import lowest_allowed, parse_requirements
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple, tagged
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Build, CompilerPart, Folder, Library, Package, Probe

READ = Probe(state=Probe.READ)


def folder_of(path: str, libraries: Iterable[Library]) -> Folder:
    folder = Folder(path=path, probe=READ, libraries=libraries)
    for library in folder.libraries:
        library.rpath.append(path)
    return folder


def _library(name: str, label: str, version: str | None = None) -> Library:
    return Library(name=name, path=f"{name} of {label}", probe=READ, version=version)


def toolkit_libraries(cuda: str, os: str, label: str) -> list[Library]:
    major = release_tuple(cuda)[0]
    same_major = [toolkit for toolkit in nvidia.toolkits() if release_tuple(toolkit)[0] == major]
    # A release newer than the table keeps its major's names.
    known = cuda if not same_major or not is_older(same_major[-1], cuda) else same_major[-1]
    names = list(nvidia.toolkit_files(known, os).values())
    if os == "linux" and not is_older(cuda, "12"):
        names += [f"libcupti.so.{major}", f"libnvJitLink.so.{major}"]
    if names and not is_older(cuda, "11.2"):
        # NVRTC has kept one name for each major since then.
        minor = 2 if major == 11 else 0
        linux = f"libnvrtc.so.{major}.{minor}".removesuffix(".0")
        names.append(linux if os == "linux" else f"nvrtc64_{major}{minor}_0.dll")
    return [_library(name, label, cuda) for name in dict.fromkeys(names)]


def leave_nvrtc_open(libraries: list[Library]) -> None:
    """Assume an NVRTC that knows the GPU, where any of its major may be meant."""
    for library in libraries:
        if nvidia.library_of(library.name) == "nvrtc":
            library.ClearField("version")


def cudnn_libraries(cudnn: str, os: str, label: str) -> list[Library]:
    major = release_tuple(cudnn)[0]
    names = [nvidia.cudnn_file(major, os, part) for part in ("", *nvidia.cudnn_parts(major))]
    return [_library(name, label, cudnn) for name in names]


def compiler(root: str, version: str) -> Folder:
    ptxas = CompilerPart(name="ptxas", path="The stack's ptxas", version=version)
    return Folder(path=root, probe=READ, compiler_parts=[ptxas, CompilerPart(name="libdevice")])


def needed_libraries(row: PublishedBuild, os: str, label: str) -> list[Library]:
    """Return exactly the libraries that a build asks for."""
    libraries = toolkit_libraries(row.cuda or "0", os, label)
    leave_nvrtc_open(libraries)
    libraries += cudnn_libraries(row.cudnn, os, label) if row.cudnn else []
    named = {library.name for library in libraries}
    others = [name for name in row.links if name not in named and nvidia.library_of(name) != "cuda"]
    return libraries + [_library(name, label) for name in others]


def build_of(resolved: ResolvedBuild, site: str) -> Build:
    row, framework = resolved.row, resolved.framework
    build = Build(framework=framework, version=resolved.version, path=paths.join(site, framework))
    if resolved.placeholder:
        build.distribution, build.probe.state = resolved.placeholder, Probe.ABSENT
        return build
    if not row:
        build.probe.CopyFrom(Probe(state=Probe.UNREADABLE, detail=resolved.doubt))
        return build
    build.probe.CopyFrom(READ)
    build.distribution, build.uses_cuda = row.distribution, bool(row.cuda)
    if pure_python := published(framework, resolved.version, "any"):
        build.minimum_jaxlib = pure_python.minimum_jaxlib
    if row.cuda:
        build.cuda_version, build.cudnn_version = row.cuda, row.cudnn
        build.sass.extend(row.sass)
        build.ptx.extend(row.ptx)
        build.library_suffixes.update(row.suffixes)
        package = FRAMEWORKS[framework].package
        since = package.search.since if package.search else ""
        if since and not is_older(row.version, since):
            build.preloads.extend(package.opens)
        folders = [f"{site}/nvidia/{folder}/lib" for folder in row.nvidia_folders] + [build.path]
        entry = build.entry_points.add(name=framework, path=paths.join(build.path, framework))
        entry.needed.extend(row.links)
        entry.probe.CopyFrom(READ)
        # A build that bundles its libraries loads those, whatever else is on the path.
        entry.has_runpath = row.search == "RUNPATH" and not bundles_cuda(resolved)
        (entry.runpath if entry.has_runpath else entry.rpath).extend(folders)
    return build


def bundles_cuda(build: ResolvedBuild) -> bool:
    return bool(build.row and (build.row.bundled or FRAMEWORKS[build.framework].brings_cuda))


def record_of(build: ResolvedBuild) -> Package | None:
    row = build.row
    if not row:
        return None
    is_native = row.distribution == FRAMEWORKS[build.framework].native_distribution
    version = tagged(row.version, row.variant if is_native else None)
    installer = "conda" if build.from_conda else "pip"
    return Package(
        name=row.distribution, version=version, installer=installer, requires=row.requires
    )


def nvidia_wheels(build: ResolvedBuild) -> dict[str, str]:
    """Return the NVIDIA wheels that pip installs with a build, each with its lowest version."""
    row = build.row
    if not (row and row.cuda and build.with_cuda and row.nvidia_folders):
        return {}
    major = release_tuple(row.cuda)[0]
    required = list(parse_requirements(row.requires))
    names = [req.name for req in required if req.name.startswith("nvidia-")]
    names = names or [
        f"nvidia-{part.replace('_', '-')}-cu{major}"
        for part in (*PIP_COMPONENTS.values(), "cuda_nvcc")
    ]
    pinned = {req.name: s.version for req in required for s in req.specifier if s.operator == "=="}
    versions = {name: pinned.get(name, "") for name in names}
    for name in names:
        if "cudnn" in name and not versions[name]:
            lowest = lowest_allowed(row.requires, "cudnn") or ""
            versions[name] = max(row.cudnn, lowest, key=release_tuple)
    return versions


def pip_folder(site: str, name: str, version: str, cuda: str) -> Folder | None:
    """Return the folder of an NVIDIA wheel. `cuda` is the build's, for a wheel that names none."""
    match = re.fullmatch(r"nvidia-([a-z-]+?)(?:-cu(\d\d))?", name)
    if not match:
        return None
    component, major = match[1].replace("-", "_"), match[2] or "13"
    root = f"{site}/nvidia/{component if match[2] else 'cu13'}"
    if component == "cuda_nvcc":
        return compiler(root, version)
    if component == "cudnn":
        libraries = cudnn_libraries(version, "linux", name) if release_tuple(version) else []
        for library in libraries:
            library.built_for_cuda = major
    else:
        newest = [v for v in nvidia.toolkits() if v.startswith(f"{major}.")][-1:] or [cuda]
        release = minor_of(version) if component == "cuda_runtime" and version else newest[0]
        libraries = [
            library
            for library in toolkit_libraries(release, "linux", name)
            if PIP_COMPONENTS.get(nvidia.library_of(library.name)) == component
        ]
    for library in libraries:
        library.path = f"{root}/lib/{library.name}"
        library.package.name, library.package.version = name, version
    return folder_of(f"{root}/lib", libraries) if libraries else None
