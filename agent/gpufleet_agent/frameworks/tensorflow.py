"""Reads a TensorFlow build. Only its files, not its name, show whether it is a GPU build."""

import contextlib
import os
import re

from gpufleet_agent.environments.packages import Installed, owner_of
from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.frameworks.common import add_entry_point, capture, first_text, reading, require
from gpufleet_agent.libraries import native
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Build

_CUDA_HEADER = "external/local_config_cuda/cuda/cuda/cuda_config.h"
_LIBRARIES = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "cudnn")
# Histogram::Add, as GCC and Visual C++ name it.
_ADDS_DOUBLES = (
    "_ZN10tensorflow9histogram9Histogram3AddEd",
    "_ZN3tsl9histogram9Histogram3AddEd",
    "?Add@Histogram@histogram@tensorflow@@QEAAXN@Z",
)
# addsd and mulsd, in either encoding.
_SSE_SUM = re.compile(rb"\xf2\x0f[\x58\x59]")
_AVX_SUM = re.compile(rb"\xc5[\xc3\xcb\xd3\xdb\xe3\xeb\xf3\xfb][\x58\x59]")


def read_tensorflow(site: SiteFolder, _importable: list[SiteFolder]) -> Build | None:
    records = [r for r in site.installed if re.search("tensorflow|tf-n", r.package.name)]
    binaries = [
        files.join(site.path, f"{package}/python/{name}{native.EXTENSION}")
        for package in ("tensorflow_core", "tensorflow")  # The first from 1.15 to 2.1.
        for name in ("_pywrap_tensorflow_internal", "_pywrap_tensorflow")
    ]
    binary = next(filter(files.is_there, binaries), binaries[2])
    if not records and not files.is_there(binary):
        return None
    folder = os.path.dirname(os.path.dirname(binary))
    build = Build(framework="tensorflow", path=folder, distribution="tensorflow")
    with reading(build):
        if records:
            record = _record_of(binary, folder, records).package
            build.distribution, build.version = record.name, record.version
        if require(build, f"{site.path}/tensorflow/__init__.py", binary):
            add_entry_point(build, binary)
            build.version = build.version or _version_in_header(folder)
            _read_cuda(build, site.path)
            _read_avx(build, binary)
    return build


def _record_of(binary: str, folder: str, records: list[Installed]) -> Installed:
    """Return the record of the distribution that wrote the binary."""
    # tensorflow, -gpu and -cpu overwrite each other. Each leaves a record, and some only that.
    if len(records) == 1:
        return records[0]
    if owner := owner_of(binary, records):
        return owner
    with contextlib.suppress(OSError):
        stated = _version_in_header(folder)
        records = [record for record in records if record.package.version == stated] or records
    return ([record for record in records if record.recorded_sizes()] or records)[-1]


def _read_avx(build: Build, binary: str) -> None:
    """Detect AVX in a function that adds doubles, since no file states the compiler's flags."""
    linked = [name for entry in build.entry_points for name in entry.needed if "framework" in name]
    with (
        contextlib.suppress(OSError),
        files.open_regular(files.join(build.path, linked[0]) if linked else binary) as file,
    ):
        code = next(filter(None, (native.code_of(file, name) for name in _ADDS_DOUBLES)), b"")
        with_avx, without = len(_AVX_SUM.findall(code)), len(_SSE_SUM.findall(code))
        if max(with_avx, without) > 1 and not min(with_avx, without):
            build.uses_avx = bool(with_avx)


def _version_in_header(folder: str) -> str:
    public = f"{folder}/include/tensorflow/core/public"
    header = first_text(f"{public}/release_version.h", f"{public}/version.h")
    parts = re.findall(r"^#define TF_(?:MAJOR|MINOR|PATCH)_VERSION (\d{1,3})", header, re.M)
    return ".".join(parts[:3])


def _read_cuda(build: Build, site: str) -> None:
    info = first_text(f"{build.path}/python/platform/build_info.py")
    linked = " ".join(name for entry in build.entry_points for name in entry.needed)
    stated = capture(r"is_cuda_build\W+(True|False)", info)
    build.uses_cuda = stated == "True" if stated else bool(re.search("cudart|nvcuda", linked))
    if not stated and "libtensorflow_framework" in linked and not build.uses_cuda:
        raise OSError(f"{build.path}/python/platform/build_info.py does not say how it was built")
    _read_self_check(build, info)
    if not build.uses_cuda:
        return
    header = first_text(
        f"{build.path}/include/{_CUDA_HEADER}",
        f"{build.path}/include/third_party/gpus/cuda/cuda_config.h",
        f"{site}/{_CUDA_HEADER}",
    )
    defined = dict(re.findall(r'^#define TF_([A-Z]+)_VERSION "([\d._]{1,16})"', header, re.M))
    build.library_suffixes.update(
        {name: defined[name.upper()] for name in _LIBRARIES if name.upper() in defined}
    )
    if shared := capture(r'^#define TF_CUDA_LIB_VERSION "([\d._]{1,16})"', header):
        build.library_suffixes.update(dict.fromkeys(_LIBRARIES[1:-1], shared))
    # build_info.py rounds the version, so it comes second.
    cuda = defined.get("CUDA")
    cuda = cuda or capture(r"cuda_version(?:_number)?\W+(\d{1,2}[._][\d.]{1,8})", info)
    if cuda := cuda or capture(r"(?:libcudart\.so\.|cublas(?=64_))([\d._]*\d)", linked):
        # A Windows build writes 11.2 as it stands in a DLL's name: 64_112.
        build.cuda_version = re.sub(r"^64_(\d+)(\d)$", r"\1.\2", cuda)
    cudnn = _cudnn_in_header(build.path) or defined.get("CUDNN")
    if cudnn := cudnn or capture(r"cudnn_version(?:_number)?\W+(\d[\d._]{0,8})", info):
        build.cudnn_version = cudnn.removeprefix("64_")
    toolkit = capture(r'^#define TF_CUDA_TOOLKIT_PATH "((?:[A-Z]:)?/[\w ./-]{1,200})"', header)
    if toolkit:
        build.toolkit_path = toolkit
    _read_targets(build, info, header)


def _read_self_check(build: Build, info: str) -> None:
    """Record the DLLs that a Windows build's Python code tries to load at import."""
    named = dict(re.findall(r"""\b([a-z]{1,8}_dll_names?)\W{1,8}([\w.,]{1,200})['"]""", info))
    code = first_text(f"{build.path}/python/platform/self_check.py") if named else ""
    checked = [name for key, names in named.items() if key in code for name in names.split(",")]
    build.checked_at_import.extend(list(filter(native.is_loadable_name, checked))[:16])


def _cudnn_in_header(folder: str) -> str:
    header = files.read_text(f"{folder}/include/third_party/gpus/cudnn/include/cudnn_version.h")
    parts = re.findall(r"^#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) +(\d{1,3})", header or "", re.M)
    return ".".join(parts[:3])


def _read_targets(build: Build, info: str, header: str) -> None:
    if listed := re.findall(r"\b(sm|compute)_(\d{2,3}[af]?)\b", info)[:64]:
        # "compute_80" asks for machine code as well as PTX.
        build.sass.extend(dict.fromkeys(target for _, target in listed))
        build.ptx.extend(target for kind, target in listed if kind == "compute")
    elif dotted := re.findall(r'CudaVersion\("(\d{1,2})\.(\d)"\)', header)[:64]:
        build.sass.extend(major + minor for major, minor in dotted)
        build.ptx.extend(build.sass)
    elif plain := capture(r"^#define TF_CUDA_COMPUTE_CAPABILITIES +(\d[\d, ]{1,200})", header):
        build.sass.extend(re.findall(r"\d{2,3}", plain))
        build.ptx.extend(sorted(build.sass, key=int)[-1:])
