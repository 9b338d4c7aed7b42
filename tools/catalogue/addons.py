"""The add-ons and standalone packages in the catalogue, and how a release of each becomes a row."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock

from gpufleet_common.watched_packages import WATCHED
from gpufleet_compat.catalogue.published_addons import PublishedAddon, PublishedModule
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.versions import is_older, minor_of
from tools.catalogue import exports, projects, requirements, targets
from tools.catalogue.binaries import Elf, open_library
from tools.catalogue.releases import Release
from tools.catalogue.wheel import Wheel, open_wheel


@dataclass(frozen=True)
class Addon:
    first: str
    # The framework that it works with, and a pattern of the compiled files to read.
    framework: str = ""
    modules: str = ""
    platforms: tuple[str, ...] = ("linux", "any")
    # Its files are large, so they are read once for a series with the same files and pins.
    is_large: bool = False
    # If it links no CUDA: a pattern whose group is the major of the one that it opens.
    opens_cuda: bytes = b""


_BOTH = ("linux", "windows")
_CUPY = Addon(
    "9",
    modules=r"(cupy/_core/core|cupy/random/_generator_api|cupy_backends/cuda/api/runtime)"
    r"\.[^/]*(so|pyd)",
    platforms=_BOTH,
    is_large=True,
)
ADDONS = {
    "torchvision": Addon("0.5", "torch", r"torchvision/_C[^/]*\.so"),
    "torchaudio": Addon("0.7", "torch", r"torchaudio/(lib/libtorchaudio|_torchaudio)(\.abi3)?\.so"),
    "torchtext": Addon("0.8", "torch", r"torchtext/(lib/libtorchtext|_torchtext)\.so"),
    "tf-keras": Addon("2.14", "tensorflow"),
    "tensorflow-text": Addon("2.8", "tensorflow", r"tensorflow_text/.*\.so"),
    "triton": Addon("2", "torch"),
    "deepspeed": Addon("0.5", "torch"),
    "transformers": Addon("4.6"),
    "numba": Addon("0.53"),
    "tensorflow-hub": Addon("0.12"),
    "tensorflow-probability": Addon("0.20"),
    "ctranslate2": Addon(
        "3",
        modules=r"ctranslate2(\.libs/lib|/)ctranslate2[^/]*",
        platforms=_BOTH,
        is_large=True,
        opens_cuda=rb"cublas(?:\.so\.|64_)(\d\d)",
    ),
    "cupy-cuda11x": _CUPY,
    "cupy-cuda12x": _CUPY,
    "cupy-cuda13x": _CUPY,
    "onnxruntime-gpu": Addon(
        "1.9",
        modules=r"onnxruntime/capi/(lib)?onnxruntime_providers_cuda\.\w+",
        platforms=_BOTH,
        is_large=True,
    ),
    "xformers": Addon("0.0.16", "torch", r"xformers/_C\.so", is_large=True),
    "vllm": Addon("0.2.3", "torch", r"vllm/_C(_stable_libtorch)?\.[^/]*so", is_large=True),
    "bitsandbytes": Addon(
        "0.39",
        "torch",
        r"bitsandbytes/libbitsandbytes_cuda\d+\.(so|dll)",
        platforms=("linux", "windows", "any"),
        is_large=True,
    ),
}

_RELEVANT = re.compile("|".join([*WATCHED, r"torch|tensorflow|nvidia-.+|cuda-toolkit"]))
_FRAMEWORK_PIN = re.compile(r"(torch|tensorflow)[<>=~]")


def releases_of(name: str, index: str) -> list[Release]:
    """Return the releases to read. A source archive counts only where there is no wheel."""
    addon, published = ADDONS[name], projects.on_index(name, index)
    compiled = {release.version for release in published if release.platform == "linux"}
    return [
        release
        for release in published
        if release.platform in addon.platforms and not is_older(release.version, addon.first)
        if release.platform != "any" or release.version not in compiled
        if release.filename.endswith(".whl") or not addon.modules
    ]


def read(release: Release, index: str) -> PublishedAddon:
    addon = ADDONS[release.distribution]
    declared = FRAMEWORKS.get(addon.framework)
    row = PublishedAddon(
        distribution=release.distribution,
        version=release.version,
        platform=release.platform,
        framework=addon.framework,
        companion=release.distribution in (declared.companions if declared else ()),
        pythons=list(release.pythons),
        source=release.filename,
    )
    if not release.filename.endswith(".whl"):
        return row
    if tag := re.search(r"manylinux_(\d+)_(\d+)", release.filename):
        row.glibc = f"{tag[1]}.{tag[2]}"
    with open_wheel(release.url) as wheel:
        row.requires = requirements.of_wheel(wheel, _RELEVANT)
        paths = sorted(wheel.find(addon.modules)) if addon.modules else []
        stated = _cuda_of(wheel) if paths else ""
        alike = (
            stated,
            minor_of(row.version) if addon.is_large else row.version,
            *(re.sub(r"\.cp.*|-.*", "", path) for path in paths),
            *filter(_FRAMEWORK_PIN.match, row.requires),
        )
        key = (row.distribution, row.platform, *alike)
        code = _once(key, lambda: _read_code(wheel, paths, addon))
        row.modules, row.cuda = code.modules, code.cuda or stated
        # A wheel may ship cuDNN's main file alone, which then opens the system's parts.
        if own := re.search(r"cudnn(?:-\w+\.so\.|64_)(\d)", " ".join(wheel.find(".*cudnn.*"))):
            row.cudnn = own[1]
    if code.imports:
        row.loads_with, row.missing_symbols = exports.compare(code.imports, addon.framework, index)
    return row


@dataclass
class _Code:
    modules: list[PublishedModule]
    imports: set[str]
    cuda: str = ""


_locks: dict[tuple[str, ...], Lock] = {}
_codes: dict[tuple[str, ...], _Code] = {}


def _once(key: tuple[str, ...], read_code: Callable[[], _Code]) -> _Code:
    with _locks.setdefault(key, Lock()):
        if key not in _codes:
            _codes[key] = read_code()
        return _codes[key]


def _read_code(wheel: Wheel, paths: list[str], addon: Addon) -> _Code:
    code = _Code([], set())
    for path in paths:
        with open_library(wheel, path) as library:
            sass, ptx = targets.from_fatbins(library)
            links = sorted(library.nvidia_links())
            if addon.opens_cuda:
                opened = re.search(addon.opens_cuda, library.section(".rodata", ".rdata")[1])
                code.cuda = opened[1].decode() if opened else ""
            if addon.framework and isinstance(library, Elf):
                code.imports |= exports.of_frameworks(library.symbols(defined=False))
        # auditwheel's copies are the wheel's own.
        links = [name for name in links if not wheel.find(f".*/{re.escape(name)}")]
        if sass or ptx or links:
            name = re.sub(r"\.cp(ython-)?\d+[^/.]*", "", posixpath.normpath(path))
            code.modules.append(PublishedModule(path=name, links=links, sass=sass, ptx=ptx))
    return code


def _cuda_of(wheel: Wheel) -> str:
    """Return the CUDA that a wheel states in its Python code, if it does."""
    text = wheel.text(r"[^/]+/(version\.py|cpp_lib\.json)")
    if number := re.search(r'cuda"?\s*[=:] (\d{4,5})\b', text):
        major, minor = divmod(int(number[1]), 1000 if len(number[1]) == 5 else 100)
        return f"{major}.{minor // 10 if len(number[1]) == 5 else minor}"
    text = wheel.text(r"[^/]+/capi/(build_and_package|version)_info\.py")
    stated = re.search(r"cuda_version = ['\"](\d+\.\d+)", text)
    return stated[1] if stated else ""
