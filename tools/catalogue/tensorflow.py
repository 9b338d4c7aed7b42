"""What a TensorFlow wheel says about its build."""

import re

from packaging.version import Version

from gpufleet_agent.libraries.fatbin import ordered
from gpufleet_compat.catalogue.published_builds import PublishedBuild
from tools.catalogue import machine_code, targets
from tools.catalogue.binaries import Elf, Library, open_library
from tools.catalogue.targets import Targets
from tools.catalogue.wheel import Unreadable, Wheel

_PACKAGE = r"tensorflow(_core)?"
_FRAMEWORK = rf"{_PACKAGE}/libtensorflow_framework\.so[.\d]*"
_CC = rf"{_PACKAGE}/libtensorflow_cc\.so[.\d]*"
_PYWRAP = rf"{_PACKAGE}/python/_pywrap_tensorflow(_internal)?\.(so|pyd)"
_MATH_LIBRARIES = ("cublas", "cufft", "curand", "cusolver", "cusparse")


def read(wheel: Wheel, row: PublishedBuild) -> None:
    build_info = wheel.text(rf"{_PACKAGE}/python/platform/build_info\.py")
    if stated := re.search(r"is_cuda_build\W+(True|False)", build_info):
        if stated[1] == "False":
            return
    elif not wheel.find(_PYWRAP):  # only metadata: the code comes from a requirement
        return
    header = wheel.text(r".*external/local_config_cuda/cuda/cuda/cuda_config\.h")
    versions = dict(re.findall(r'#define TF_(\w+)_VERSION "([^"]+)"', header))
    row.suffixes = _suffixes(versions)
    row.cudnn = _cudnn_in_header(wheel)
    row.sass, row.ptx = _stated_targets(build_info, header)
    _read_libraries(wheel, row)
    # The oldest wheels have no header, but they link what they need.
    cuda = versions.get("CUDA") or _linked_suffix(row, "cudart") or _linked_suffix(row, "cublas")
    if cuda:
        row.cuda = _cuda_version(cuda)
    elif not row.cuda:
        if stated or row.sass:
            raise Unreadable("a CUDA build that names no CUDA version")
        row.search = ""


def _read_libraries(wheel: Wheel, row: PublishedBuild) -> None:
    """Fill in the row from as few libraries as possible: the kernels' is most of the wheel."""
    release = Version(row.version).release[:2]
    kernels = wheel.find(_CC) or wheel.find(_PYWRAP)
    framework = wheel.find(_FRAMEWORK) or kernels
    if not kernels:
        raise Unreadable("no main library")
    calls_cudnn = kernels[0] if release >= (2, 14) else framework[0]
    paths = {framework[0]}
    # Up to 1.13 the kernels' library links CUDA libraries of its own.
    if release < (1, 14) or not row.sass:
        paths.add(kernels[0])
    if not row.cudnn:
        paths.add(calls_cudnn)
    # The kernels come first: they tell whether a wheel with no build_info.py is a CUDA build.
    for path in sorted(paths, key=lambda path: path != kernels[0]):
        with open_library(wheel, path) as library:
            row.links = sorted({*row.links, *library.nvidia_links()})
            if path == kernels[0] and not row.sass:
                row.sass, row.ptx = targets.from_fatbins(library)
            if path == framework[0] and isinstance(library, Elf):
                row.search, row.nvidia_folders = library.search()
            if path == calls_cudnn and row.sass and not row.cudnn:
                row.cudnn = machine_code.tensorflow_cudnn(library, _cudnn_majors(row))
            if release == (1, 0) and row.platform == "windows" and row.sass:
                row.cuda = _cuda_in_strings(library)


def _suffixes(versions: dict[str, str]) -> dict[str, str]:
    # From 1.14 to 2.2 one value serves all the math libraries.
    stated = dict.fromkeys(_MATH_LIBRARIES, versions.get("CUDA_LIB", ""))
    stated |= {name.lower(): suffix for name, suffix in versions.items()}
    return {
        name: stated[name] for name in ("cudart", *_MATH_LIBRARIES, "cudnn") if stated.get(name)
    }


def _stated_targets(build_info: str, header: str) -> Targets:
    if listed := re.findall(r"'(sm|compute)_(\d+[af]?)'", build_info):
        # TensorFlow's compute_80 asks for the SASS as well as the PTX.
        return Targets(
            ordered(target for _, target in listed),
            ordered(target for kind, target in listed if kind == "compute"),
        )
    # Up to 2.2 every listed capability has both.
    both = ordered(map("".join, re.findall(r'CudaVersion\("(\d+)\.(\d)"\)', header)))
    return Targets(both, both)


def _cudnn_in_header(wheel: Wheel) -> str:
    header = wheel.text(r".*/third_party/gpus/cudnn/include/cudnn_version\.h")
    return ".".join(re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", header))


def _cudnn_majors(row: PublishedBuild) -> set[int]:
    suffix = row.suffixes.get("cudnn") or _linked_suffix(row, "cudnn")
    # 1.0 names none. Its constant is one number, so either major of that time is unambiguous.
    return {int(suffix.removeprefix("64_").split(".")[0])} if suffix else {5, 6}


def _linked_suffix(row: PublishedBuild, name: str) -> str:
    for link in row.links:
        if match := re.fullmatch(rf"lib{name}\.so\.(.+)|{name}(64_\d+)\.dll", link):
            return match[1] or match[2]
    return ""


def _cuda_in_strings(library: Library) -> str:
    """Return the CUDA version from a DLL suffix such as 64_80. 1.0 for Windows links nothing."""
    match = re.search(rb"\0(64_\d\d)\0", library.section(".rdata")[1])
    return _cuda_version(match[1].decode()) if match else ""


def _cuda_version(suffix: str) -> str:
    if suffix.startswith("64_"):
        return f"{suffix[3:-1]}.{suffix[-1]}"
    return ".".join(suffix.split(".")[:2])
