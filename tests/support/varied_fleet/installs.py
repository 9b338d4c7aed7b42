"""The catalogue's builds, filled out to the shape and size that an agent reads from real wheels."""

from functools import cache

from gpufleet_compat.catalogue.nvidia import library_of
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import is_older
from gpufleet_proto.facts_pb2 import CompiledModule, Environment, Library, Probe, Site
from tests.support.snapshots import READ

ROOT, WINDOWS_ROOT = "/ROOT", "C:/ROOT"
# Each stands for the two digits of a patch version.
PATCHES = NUMPY, PROTOBUF, CUDNN = "#n", "#p", "#c"
SYSTEM = "/usr/lib/x86_64-linux-gnu"
_RUNTIME = ["libdl.so.2", "libpthread.so.0", "librt.so.1", "libstdc++.so.6", "libm.so.6"]
_RUNTIME += ["libgcc_s.so.1", "libc.so.6", "ld-linux-x86-64.so.2"]
_SERIES = {"numpy": ("2.0", "1.26", "1.24", "1.23"), "protobuf": ("5.29", "4.25", "3.19")}
_FIRST_FOR_NUMPY_2 = {"torch": "2.3", "tensorflow": "2.18", "jax": "0.4.31"}
# The libraries in which a framework's code lies. Each needs the next.
_OWN = {
    "torch": ["torch_python", "shm", "torch", "torch_cuda", "c10_cuda", "torch_cpu", "c10"],
    "tensorflow": ["tensorflow_cc", "tensorflow_framework"],
    "jax": [],
}


def library(folder, name, **facts):
    """Return a library that needs the C and C++ runtimes."""
    usual = {"probe": READ, "symbols_probe": READ, "other_needed": _RUNTIME}
    return Library(name=name, path=f"{folder}/{name}", **usual | facts)


def placed(libraries, folder):
    """Give made-up libraries a real path in the folder, and what every library needs."""
    for each in libraries:
        each.path = f"{folder}/{each.name}"
        if folder.startswith("/"):
            each.MergeFrom(library(folder, each.name))
    return libraries


@cache
def install(package, python, addons="", os="linux"):
    """Return an environment at ROOT. `addons` is empty, "common", "kernels" or "stale"."""
    root = ROOT if os == "linux" else WINDOWS_ROOT
    built = Environment(path=root, probe=READ, python_version=f"{python}.9")
    built.interpreter.path = f"{root}/{'bin/python' if os == 'linux' else 'Scripts/python.exe'}"
    below = f"lib/python{python}" if os == "linux" else "Lib"
    site = built.sites.add(path=f"{root}/{below}/site-packages", role=Site.OWN)
    resolve(PackageLines([package]), os, python).apply_to(built, site)
    site.distributions_probe.CopyFrom(READ)
    for folder in built.folders:
        placed(folder.libraries, folder.path)
    _open_patch_versions(built)
    if os == "linux":
        _add_system(built, python)
        _add_own_libraries(built)
        _add_distributions(built, addons)
    return built


def _open_patch_versions(built):
    packages = built.sites[0].packages
    required = [r for package in packages for r in parse_requirements(package.requires)]
    build = built.sites[0].builds[0]
    is_old = is_older(build.version, _FIRST_FOR_NUMPY_2[build.framework])
    for package in packages:
        ranges = [r.specifier for r in required if r.name == package.name]
        if series := _SERIES.get(package.name):
            fitting = (s for s in series[is_old:] if all(f"{s}.50" in r for r in ranges))
            patch = NUMPY if package.name == "numpy" else PROTOBUF
            package.version = f"{next(fitting, series[1])}.{patch}"
    cudnn = [
        x for f in built.folders for x in f.libraries if library_of(x.name).startswith("cudnn")
    ]
    for each in (*cudnn, *(x.package for x in cudnn), *(p for p in packages if "cudnn" in p.name)):
        if each.version:
            each.version = ".".join([*each.version.split(".")[:2], CUDNN])


def _add_system(built, python):
    built.interpreter.MergeFrom(library(f"{ROOT}/bin", "python"))
    built.interpreter.real_path = f"/usr/bin/python{python}"
    for name in (*_RUNTIME, "libgomp.so.1", "libz.so.1", "libutil.so.1", "libexpat.so.1"):
        needs = [] if name in _RUNTIME[-2:] else _RUNTIME[-2:]
        facts = {"other_needed": needs, "is_cached": True, "real_path": f"{SYSTEM}/{name}"}
        built.linked.append(library(SYSTEM.removeprefix("/usr"), name, **facts))
    built.build_tools_probe.CopyFrom(READ)
    for name in ("gcc", "c++"):
        built.build_tools.add(name=name, path=f"/usr/bin/{name}")
    built.build_tools.add(name="Python.h", path=f"/usr/include/python{python}/Python.h")


def _add_own_libraries(built):
    build = built.sites[0].builds[0]
    if not build.entry_points:
        build.entry_points.add(name="_core.so", rpath=[build.path])
    entry = placed(build.entry_points, build.path)[0]
    folder = next((f for f in built.folders if f.path == build.path), None)
    folder = folder or built.folders.add(path=build.path, probe=READ)
    search = {"rpath": entry.rpath, "runpath": entry.runpath, "has_runpath": entry.has_runpath}
    names = _own_libraries(build)
    for number, name in enumerate(names):
        needed = [*names[number + 1 :], *(entry.needed if "cuda" in name else [])]
        folder.libraries.append(library(build.path, name, needed=needed, **search))
    entry.needed.extend(names[:1])


def _own_libraries(build):
    return [f"lib{name}.so" for name in _OWN[build.framework]]


def _add_distributions(built, addons):
    build = built.sites[0].builds[0]
    release = build.version.partition("+")[0]
    if build.framework == "torch":
        triton = [p.version for p in built.sites[0].packages if p.name == "triton"]
        for version in triton:
            _add(built, "triton", version, 1, links=False)
    elif build.framework == "tensorflow":
        _add(built, "tensorflow-io-gcs-filesystem", "0.37.1", 1)
    if not addons:
        return
    if build.framework == "torch":
        major, minor, patch = map(int, release.split("."))
        vision = f"0.{minor + (15 if major == 2 else 1)}.{patch}"
        _add(built, "torchvision", vision, 3, bundles=6, kernels=True)
        _add(built, "torchaudio", release, 8, bundles=4, kernels=True)
    elif build.framework == "tensorflow":
        _add(built, "tensorflow-text", release, 29)
    if addons != "common" or build.framework == "jax":
        _add(built, "opencv-python-headless", "4.10.0.84", 1, bundles=12, links=False)
        first = _add(built, "lab-kernels", "0.3.1", 2, kernels=build.uses_cuda).modules[0]
        if addons == "stale":
            first.library.doubtful_symbols.add(name="_ZN3c104cuda9SetDeviceEi", others=4)


def _add(built, name, version, modules, bundles=0, links=True, kernels=False):
    """Add a distribution with compiled modules, and libraries that auditwheel has copied in."""
    site, build, module = built.sites[0], built.sites[0].builds[0], name.replace("-", "_")
    requires = [f"{build.framework}=={build.version}", "numpy"] * links
    package = {"name": name, "version": version, "installer": "pip", "requires": requires}
    if name != "triton":
        site.packages.add(**package)
    added = site.distributions.add(package=package, probe=READ, import_names=[module])
    added.frameworks.extend([build.framework] * links)
    search = {"runpath": [f"{site.path}/{module}.libs"], "has_runpath": True}
    bundled = [f"lib{module}{number}-5c41a003.so.1" for number in range(bundles)]
    built.linked.extend(library(search["runpath"][0], each, **search) for each in bundled)
    runtime = [x for x in build.entry_points[0].needed if library_of(x) == "cudart"]
    needed = _own_libraries(build) * links + runtime * kernels
    code = {"probe": READ, "sass": build.sass, "ptx": build.ptx, "cuda_version": build.cuda_version}
    for number in range(modules):
        file = f"_C{number or ''}.so"
        facts = {"needed": needed, "other_needed": bundled + _RUNTIME, **search}
        added.modules.add(
            library=library(f"{site.path}/{module}", file, **facts),
            use=CompiledModule.ON_DEMAND if number % 3 == 2 else CompiledModule.REQUIRED,
            gpu_code=code if kernels and number < 2 else {"probe": {"state": Probe.ABSENT}},
        )
    return added
