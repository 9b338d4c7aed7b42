"""Validates and normalises a described stack."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from gpufleet_compat.catalogue.gpu_names import Model, find_model, model_named
from gpufleet_compat.catalogue.nvidia import parse_cudnn_version
from gpufleet_compat.catalogue.systems import glibc_of
from gpufleet_compat.described.builds.conda import conda_libraries
from gpufleet_compat.described.requirements.lines import PackageLines, text_of
from gpufleet_compat.described.requirements.merging import merge
from gpufleet_compat.described.text.lines import split_items
from gpufleet_compat.described.text.structured import normalised_key
from gpufleet_compat.frameworks.images import Image, image_named
from gpufleet_compat.model.versions import dotted, prefix_matches, release_tuple
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Snapshot

NONE = "none"
KEYS = (
    *("os", "gpu", "compute_capability", "driver", "kernel_module", "cuda", "cudnn", "python"),
    *("packages", "cpu_lacks"),
)
CPU_FLAGS = ("sse4_1", "sse4_2", "avx", "avx2", "fma", "avx512f")

_NOT_KNOWN = ("", "?", "n/a", "unknown", "could not collect")
_SYSTEMS = {
    "wsl": r"wsl",
    "windows": r"^win|windows",
    "linux": r"linux|ubuntu|debian|centos|fedora|rhel|red ?hat|rocky|"
    r"alma|arch|suse|mint|pop|manjaro|gentoo|nixos|kali|colab",
}
_LABEL = (
    r"(?:nvidia|driver|cuda|toolkit|cudnn|cu|python|py|cp|sm|compute|release|version|[vr\s_:=-])*"
)
_SECOND_VERSION = re.compile(
    r"(?:\.[x*])?((?:[\s,+-]|or|and|to)+)[vr]?([0-9]{1,6}(?:\.[0-9]{1,8}){0,4})(?![\w.])"
)
# The range of the first number, and an example.
_VERSIONS = {
    "driver": (100, 1999, "535.183.01"),
    "kernel_module": (100, 1999, "535.183.01"),
    "cuda": (4, 30, "12.2"),
    "cudnn": (2, 30, "8.9.7"),
    "python": (2, 3, "3.11"),
    "compute_capability": (1, 30, "8.6"),
}


@dataclass
class Description:
    """A described stack. None means left out, and assumed to suit. NONE means absent."""

    os: str | None = None
    gpu: Model | None = None
    has_gpu: bool = True
    driver: str | None = None
    kernel_module: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    python: str | None = None
    lines: PackageLines = field(default_factory=PackageLines)
    cpu_lacks: list[str] | None = None
    # A real machine whose GPUs, driver and CPU stand in for those keys.
    machine: Snapshot | None = None
    # The container image that it runs in.
    image: Image | None = None
    # That of the Linux release that `os` names.
    glibc: str | None = None
    # Whether its packages are yet to be installed, as those of a project's file are.
    is_new: bool = False


def describe(
    layers: Sequence[Mapping[str, object]], lines: PackageLines | None = None
) -> Description:
    """Merge layers of keys. Later keys win, but packages accumulate, after `lines`."""
    pairs = [(_key(key), value) for layer in layers for key, value in layer.items()]
    given = {key: value for key, value in pairs if not _is_blank(value)}
    lines = (lines or PackageLines()) + PackageLines(
        [
            line
            for key, value in pairs
            if key == "packages" and value
            for line in split_items(key, value)
        ]
    )
    versions = {key: version_of(key, given[key]) for key in _VERSIONS if key in given}
    system = _system(text_of("os", given["os"])) if "os" in given else None
    merged = merge(lines, system or "linux", versions.get("python"))
    by_conda = {key: package.release for key, package in conda_libraries(merged.wanted).items()}
    image = image_named(lines.base_image) if lines.base_image else None
    by_image = {"cuda": image.cuda, "cudnn": image.cudnn} if image else {}
    # A Python that was only picked from a range is left for `resolve` to pick, and to say so.
    python = None if merged.assumed_python else merged.python
    for key, version in {**by_image, **by_conda, "python": python}.items():
        if version and key not in versions:
            versions[key] = version_of(key, version)
    name = text_of("gpu", given["gpu"]) if "gpu" in given else None
    capability = versions.pop("compute_capability", None)
    has_gpu = NONE not in ((name or "").lower(), capability)
    if not has_gpu and name and capability and name.lower() != capability:
        raise InputError("One of 'gpu' and 'compute_capability' is none, but not both. Keep one.")
    return Description(
        os=system,
        gpu=_gpu_model(name, capability) if has_gpu else None,
        has_gpu=has_gpu,
        lines=lines,
        image=image,
        glibc=glibc_of(text_of("os", given["os"])) if "os" in given and not image else None,
        # Or mypy takes `versions` to fill these.
        machine=None,
        is_new=False,
        cpu_lacks=_cpu_flags(given["cpu_lacks"]) if "cpu_lacks" in given else None,
        **versions,
    )


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _NOT_KNOWN)


def _key(typed: str) -> str:
    if (key := normalised_key(typed)) not in KEYS:
        close = get_close_matches(key, KEYS, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else f"The keys are {', '.join(KEYS)}."
        raise InputError(f"A stack has no key '{typed[:80]}'. {hint}")
    return key


def _system(typed: str) -> str:
    for system, pattern in _SYSTEMS.items():
        if re.search(pattern, typed, re.IGNORECASE):
            return system
    raise InputError(f"'{typed[:80]}' is not a system that runs CUDA. Give linux, windows or wsl.")


def version_of(key: str, value: object) -> str:
    # Some keyboards and spreadsheets give a decimal comma. 580,590 is two drivers, though.
    typed = re.sub(r"^(\D*\d+),(?=[0-2]?\d?\d$)", r"\1.", text_of(key, value).lower())
    if typed == NONE and key != "python":
        return NONE
    lowest, highest, example = _VERSIONS[key]
    match = re.fullmatch(
        _LABEL + r"([0-9]{1,6}(?:\.[0-9]{1,8}){0,4})(?:\.[x*]|[\s,(+-].*|rc\d*|a)?", typed
    )
    version = _usual_form(key, match[1]) if match else "0"
    if not lowest <= int(version.partition(".")[0]) <= highest:
        raise InputError(f"'{typed[:80]}' is not a version for '{key}'. Write it like {example}.")
    second = _SECOND_VERSION.match(typed, match.end(1)) if match else None
    if match and second and not prefix_matches(match[1], second[2]):
        # After a full version, a dash starts a package's revision.
        is_revision = second[1] == "-" and len(release_tuple(match[1])) > 2 and "." not in second[2]
        if lowest <= release_tuple(second[2])[0] <= highest and not is_revision:
            raise InputError(f"'{typed[:80]}' is more than one version for '{key}'. Give one.")
    return version


def _usual_form(key: str, version: str) -> str:
    """Return the usual dotted form of a version that logs or Windows write differently."""
    parts = version.split(".")
    if key == "driver" and len(parts) == 4 and int(parts[0]) < 100:
        digits = (parts[2] + parts[3].zfill(4))[-5:]
        return f"{digits[:3]}.{digits[3:]}"
    if key == "cudnn" and len(parts) == 1 and int(version) > 1000:
        return dotted(parse_cudnn_version(int(version)))
    if key == "cuda" and len(parts) == 1 and int(version) > 1000:
        return f"{int(version) // 1000}.{int(version) % 1000 // 10}"
    if key == "cuda" and len(parts) == 1 and int(version) >= 75:
        return f"{version[:-1]}.{version[-1]}"
    if key == "python" and len(parts) == 1 and len(version) in (2, 3):
        return f"{version[0]}.{version[1:]}"
    if key == "compute_capability":
        whole = int(parts[0])
        return "{}.{}".format(*(divmod(whole, 10) if whole >= 20 else (whole, [*parts, "0"][1])))
    return version


def _gpu_model(name: str | None, capability: str | None) -> Model | None:
    if not capability:
        return model_named(name) if name else None
    known = find_model(name) if name else None
    return Model(
        known.name if known else name or f"A GPU of capability {capability}", (capability,)
    )


def _cpu_flags(value: object) -> list[str]:
    names = (
        name.lower().replace("-", "").replace(".", "_") for name in split_items("cpu_lacks", value)
    )
    flags = [re.sub(r"^avx512$", "avx512f", name) for name in names]
    for flag in flags:
        if flag not in (*CPU_FLAGS, NONE):
            raise InputError(
                f"'{flag[:80]}' is not a CPU feature. Give any of {', '.join(CPU_FLAGS)}."
            )
    return flags
