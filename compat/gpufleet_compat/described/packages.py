"""Packages as pip, conda and people write them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from packaging.markers import InvalidMarker, Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

# Programs written against earlier releases import it from here.
from gpufleet_compat.described.lines import requirement_lines as requirement_lines
from gpufleet_proto.errors import InputError

MAX_PACKAGES = 5000
# The packages by which conda picks a build's CUDA, the most telling first.
CONDA_CUDAS = ("pytorch-cuda", "cuda-version", "cudatoolkit")

_ALIASES = {
    "pytorch": "torch",
    "pytorch-gpu": "torch",
    "pytorch-cpu": "torch",
    "tf": "tensorflow",
    "tf-gpu": "tensorflow-gpu",
}
_LINE = re.compile(r"(?:[\w./-]+::)?([A-Za-z0-9_][\w.-]*)\s*(?:\[([\w\s,.-]*)\])?\s*(.*)")
_PLAIN_VERSION = re.compile(
    r"(?:={1,3}|:)?\s*[vV]?([\d*][\w.+!*-]*)(?:[=\s]+([\w.*]+))?(?:\s+[^\s<>=,].*)?"
)
_RUN_TOGETHER = re.compile(
    r"^((?:tensorflow|tf)(?:[-_][cg]pu)?|(?:py)?torch|jax(?:lib)?)[-_]?v?(?=\d+\.\d)", re.IGNORECASE
)
_CONDA_SPELLING = re.compile(r"pytorch\b|[\w.-]+ ?=[^=]", re.IGNORECASE)
_WHEEL = re.compile(r"([\w.]+)-(\d[\w.+]*)-[^/]*\.whl")
_CONDA_COMMAND = re.compile(r".*?\b(?:conda|mamba|micromamba) (?:install|create)\s(.*)")
_CONDA_URL = re.compile(r"\S*/([\w.-]+)-([\w.]+)-(\w+)\.(?:conda|tar\.bz2)\S*")


@dataclass(frozen=True)
class Wanted:
    name: str
    # Without its local tag; empty if only `bounds` are given.
    version: str = ""
    bounds: str = ""
    # "cu118" of "2.1.0+cu118".
    variant: str = ""
    # "cu118" where the list names PyTorch's index for it.
    index: str = ""
    extras: frozenset[str] = field(default_factory=frozenset)
    # Set, though maybe empty, for a package that conda installs.
    conda_build: str | None = None
    # With one =, which pip would refuse.
    is_spelt_for_conda: bool = False

    @property
    def release(self) -> str:
        """Its version, or as much of it as a wildcard fixes."""
        wildcard = re.fullmatch(r"==([\d.]+)\.\*", self.bounds)
        return wildcard[1] if wildcard else self.version

    @property
    def is_nightly(self) -> bool:
        return "dev" in self.version or "nightly" in self.name


def parse_packages(
    lines: list[str], os: str, python: str | None, *, conda: bool = False
) -> list[Wanted]:
    if len(lines) > MAX_PACKAGES:
        raise InputError(f"There are {len(lines):,} packages; the limit is {MAX_PACKAGES:,}.")
    lines = [part for line in lines for part in _out_of_conda_command(line[:2000])]
    index = re.search(r"download\.pytorch\.org/whl/(?:nightly/)?(cu\d+|cpu)\b", "\n".join(lines))
    markers = _marker_values(os, python)
    # Beside one of conda's CUDA packages, conda's spelling is no accident.
    is_condas_list = any(line.startswith((*CONDA_CUDAS, "cpuonly")) for line in lines)
    return [
        replace(wanted, index=index[1] if index else "")
        for line in lines
        for part in _several(line)
        for wanted in _parse(
            part, markers, conda or (is_condas_list and bool(_CONDA_SPELLING.match(part)))
        )
    ]


def _out_of_conda_command(line: str) -> list[str]:
    """A pasted `conda install`, or a line of an explicit export, as `conda list` would put it."""
    if url := _CONDA_URL.fullmatch(line):
        return [" ".join(url.groups())]
    command = _CONDA_COMMAND.match(line)
    if not command:
        return [re.sub(r"(?<=\d) *\+ *(?=c[pu])", "+", line)]
    words = re.sub(r"(?:-[cnp]|--channel|--name|--prefix)\s+\S+", "", command[1]).split()
    return [word.replace("==", "=") for word in words]


def _several(line: str) -> list[str]:
    """The packages of a pasted `pip install`, with or without those two words."""
    words = re.sub(r"^.*?\bpip3? install\s", "", line).split()
    pins = [word for word in words if re.match(r"['\"]?[\w.\[\]-]+==\d", word)]
    is_command = len(words) < len(line.split()) or len(pins) > 1
    return words if is_command and ";" not in line else [line]


def _marker_values(os: str, python: str | None) -> dict[str, str]:
    is_windows = os == "windows"
    values = {
        "os_name": "nt" if is_windows else "posix",
        "sys_platform": "win32" if is_windows else "linux",
        "platform_system": "Windows" if is_windows else "Linux",
        "platform_machine": "AMD64" if is_windows else "x86_64",
    }
    if python:
        values |= {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    return values


def _parse(line: str, markers: dict[str, str], conda: bool) -> Iterator[Wanted]:
    text, _, marker = re.sub(r"\s--hash[= ]\S+", "", line).partition(";")
    if wheel := _WHEEL.search(unquote(text)):
        text = f"{wheel[1]}=={wheel[2]}"
    text = _RUN_TOGETHER.sub(r"\1==", text.strip().strip("'\","))
    if not text or re.match(r"[-./]|[\w+]+://|[A-Za-z]:\\", text) or not _applies(marker, markers):
        return
    match = _LINE.fullmatch(text)
    if not match:
        raise InputError(f"'{line[:80]}' is not a package. Write it like tensorflow==2.15.1.")
    name, rest = str(canonicalize_name(match[1])), match[3].strip("() ")
    version, bounds, build = "", "", ""
    if plain := _PLAIN_VERSION.fullmatch(rest):
        version, build = re.sub(r"\.[xX]$", ".*", plain[1]), plain[2] or ""
        if version.endswith("*"):
            fixed = version.rstrip(".*")
            version, bounds = "", f"=={fixed}.*" if fixed else ""
    elif conda:
        # conda's bounds are richer than pip's. Those that the two share are enough here.
        shared = re.match(r"(?:[<>!~=]=?\s*\d+(?:\.\d+)*,?\s*)*", rest)
        bounds = (
            re.sub(r"(?<![<>!~=])=(?!=)", "==", shared[0]) if shared and "|" not in rest else ""
        )
    elif rest and not rest.startswith("@"):
        bounds = _bounds(rest, line)
    version, _, variant = version.lower().partition("+")
    by_conda = (conda or (build and not rest.startswith("=="))) and not build.startswith("pypi")
    # conda's pytorch-gpu and pytorch-cpu say by their names what a build string would.
    build = build or (name[-3:] if name in ("pytorch-gpu", "pytorch-cpu") else "")
    yield Wanted(
        name=_ALIASES.get(name, name),
        version=version,
        bounds=bounds,
        variant=variant,
        extras=frozenset(map(canonicalize_name, re.findall(r"[\w.-]+", match[2] or ""))),
        conda_build=build if by_conda else None,
        is_spelt_for_conda=bool(re.match("=[^=]", rest)),
    )


def _bounds(text: str, line: str) -> str:
    try:
        return str(SpecifierSet(text))
    except InvalidSpecifier:
        raise InputError(
            f"The version in '{line[:80]}' cannot be read. Write it like ==2.15.1 or >=2.15."
        ) from None


def _applies(marker: str, values: dict[str, str]) -> bool:
    try:
        return not marker.strip() or Marker(marker).evaluate(values)
    except (InvalidMarker, ValueError, RecursionError):
        raise InputError(f"The condition '{marker.strip()[:80]}' cannot be read.") from None
