"""The facts that an agent would read from a published build, a toolkit or a cuDNN."""

import re
from collections.abc import Iterable

from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.catalogue.published_builds import Published, published
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.fixes.installing import PIP_COMPONENTS
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.requirements import lowest_allowed, parsed
from gpufleet_compat.model.versions import is_older, minor_of, release_tuple, tagged
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Build, CompilerPart, Folder, Library, Package, Probe

READ = Probe(state=Probe.READ)


def folder_of(path: str, libraries: Iterable[Library]) -> Folder:
    folder = Folder(path=path, probe=READ, libraries=libraries)
    for library in folder.libraries:
        library.rpath.append(path)
    return folder


def toolkit_libraries(cuda: str, os: str, label: str) -> list[Library]:
    same_major = [
        one for one in nvidia.toolkits() if release_tuple(one)[0] == release_tuple(cuda)[0]
    ]
    # A release newer than the table keeps its major's names.
    known = cuda if not same_major or not is_older(same_major[-1], cuda) else same_major[-1]
    names = list(nvidia.toolkit_files(known, os).values())
    if os == "linux" and not is_older(cuda, "12"):
        names.append(f"libcupti.so.{release_tuple(cuda)[0]}")
    return [
        Library(name=name, path=f"{name} of {label}", probe=READ, version=cuda) for name in names
    ]


def cudnn_libraries(cudnn: str, os: str, label: str) -> list[Library]:
    major = release_tuple(cudnn)[0]
    names = [nvidia.cudnn_file(major, os, part) for part in ("", *nvidia.cudnn_parts(major))]
    return [
        Library(name=name, path=f"{name} of {label}", probe=READ, version=cudnn) for name in names
    ]


def compiler(root: str, version: str) -> Folder:
    ptxas = CompilerPart(name="ptxas", path="The stack's ptxas", version=version)
    return Folder(path=root, probe=READ, compiler_parts=[ptxas, CompilerPart(name="libdevice")])


def needed_libraries(row: Published, os: str, label: str) -> list[Library]:
    """Exactly what a build asks for."""
    libraries = toolkit_libraries(row.cuda or "0", os, label)
    libraries += cudnn_libraries(row.cudnn, os, label) if row.cudnn else []
    named = {library.name for library in libraries}
    others = [name for name in row.links if name not in named and nvidia.library_of(name) != "cuda"]
    return libraries + [
        Library(name=name, path=f"{name} of {label}", probe=READ) for name in others
    ]


def build_of(choice: ResolvedBuild, site: str) -> Build:
    row = choice.row
    build = Build(
        framework=choice.framework, version=choice.version, path=paths.join(site, choice.framework)
    )
    if choice.placeholder:
        build.distribution, build.probe.state = choice.placeholder, Probe.ABSENT
        return build
    if not row:
        build.probe.CopyFrom(Probe(state=Probe.UNREADABLE, detail=choice.doubt))
        return build
    build.probe.CopyFrom(READ)
    build.distribution, build.uses_cuda = row.distribution, bool(row.cuda)
    if pure_python := published(choice.framework, choice.version, "any"):
        build.minimum_jaxlib = pure_python.minimum_jaxlib
    if row.cuda:
        build.cuda_version, build.cudnn_version = row.cuda, row.cudnn
        build.sass.extend(row.sass)
        build.ptx.extend(row.ptx)
        build.library_suffixes.update(row.suffixes)
        folders = [f"{site}/nvidia/{folder}/lib" for folder in row.nvidia_folders] + [build.path]
        entry = build.entry_points.add(
            name=choice.framework, path=paths.join(build.path, choice.framework)
        )
        entry.needed.extend(row.links)
        entry.probe.CopyFrom(READ)
        # What brings its own libraries gets those, whatever else is on the path.
        entry.has_runpath = row.search == "RUNPATH" and not brings_its_own(choice)
        (entry.runpath if entry.has_runpath else entry.rpath).extend(folders)
    return build


def brings_its_own(choice: ResolvedBuild) -> bool:
    return bool(choice.row and (choice.row.bundled or FRAMEWORKS[choice.framework].brings_cuda))


def record_of(choice: ResolvedBuild) -> Package | None:
    row = choice.row
    if not row:
        return None
    is_native = row.distribution == FRAMEWORKS[choice.framework].native_distribution
    version = tagged(row.version, row.variant if is_native else None)
    installer = "conda" if choice.from_conda else "pip"
    return Package(
        name=row.distribution, version=version, installer=installer, requires=row.requires
    )


def pulled_in(choice: ResolvedBuild) -> dict[str, str]:
    """The NVIDIA packages that pip installs with it: by name, the lowest version that suits."""
    row = choice.row
    if not (row and row.cuda and choice.with_cuda and row.nvidia_folders):
        return {}
    major = release_tuple(row.cuda)[0]
    names = [one.name for one in parsed(row.requires) if one.name.startswith("nvidia-")]
    names = names or [
        f"nvidia-{part.replace('_', '-')}-cu{major}"
        for part in (*PIP_COMPONENTS.values(), "cuda_nvcc")
    ]
    pinned = {
        one.name: s.version
        for one in parsed(row.requires)
        for s in one.specifier
        if s.operator == "=="
    }
    versions = {name: pinned.get(name, "") for name in names}
    for name in [name for name in names if "cudnn" in name and not versions[name]]:
        versions[name] = max(
            row.cudnn, lowest_allowed(row.requires, "cudnn") or "", key=release_tuple
        )
    return versions


def pip_folder(site: str, name: str, version: str, cuda: str) -> Folder | None:
    """What one of NVIDIA's wheels holds. `cuda` is the build's, for a wheel that names none."""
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
        newest = [one for one in nvidia.toolkits() if one.startswith(f"{major}.")][-1:] or [cuda]
        release = minor_of(version) if component == "cuda_runtime" and version else newest[0]
        everything = toolkit_libraries(release, "linux", name)
        libraries = [
            one
            for one in everything
            if PIP_COMPONENTS.get(nvidia.library_of(one.name)) == component
        ]
    for library in libraries:
        library.path = f"{root}/lib/{library.name}"
        library.package.name, library.package.version = name, version
    return folder_of(f"{root}/lib", libraries) if libraries else None
