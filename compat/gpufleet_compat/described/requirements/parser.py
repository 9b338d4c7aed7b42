"""Parses package lines as pip, conda and people write them."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from gpufleet_compat.described.requirements.lines import BASE_IMAGE, MAX_CHARACTERS, UNREAD, text_of
from gpufleet_compat.described.requirements.markers import applies
from gpufleet_compat.frameworks import ALIASES, FRAMEWORKS
from gpufleet_compat.model.package_spec import CONDA_CUDAS, PackageSpec
from gpufleet_proto.errors import InputError

MAX_PACKAGES = 5000
MAX_BOUNDS = 50
_LINE = re.compile(r"(?:[\w./-]+::)?([A-Za-z0-9_][\w.-]*)\s*(?:\[([\w\s,.-]*)\])?\s*(.*)")
_PLAIN_VERSION = re.compile(
    r"(?:={1,3}|:)?\s*[vV]?([\d*][\w.+!*-]*)(?:[=\s]+([\w.*]+))?(?:\s+[^\s<>=,].*)?"
)
_FRAMEWORK_NAMES = "|".join(
    name.replace("-", "[-_]")
    for framework in FRAMEWORKS.values()
    for name in (framework.name, *framework.aliases, *framework.spellings)
    if framework.owns(ALIASES.get(name, name))
)
_RUN_TOGETHER = re.compile(rf"^({_FRAMEWORK_NAMES})[-_]?v?(?=\d+\.\d)", re.IGNORECASE)
_CONDA_NAMES = "|".join(filter(None, (framework.conda_name for framework in FRAMEWORKS.values())))
_CONDA_SPELLING = re.compile(rf"(?:{_CONDA_NAMES})\b|[\w.-]+ ?=[^=]", re.IGNORECASE)
_WHEEL = re.compile(r"([\w.]+)-(\d[\w.+]*)-[^/]*\.whl")
_CONDA_COMMAND = re.compile(r".*?\b(?:conda|mamba|micromamba) (?:install|create)\s(.*)")
_CONDA_URL = re.compile(r"\S*/([\w.-]+)-([\w.]+)-(\w+)\.(?:conda|tar\.bz2)\S*")
# A word of a command, or one of pip's options with its value.
_WORD = re.compile(
    r"(?:-[ifercCt]|--(?:(?:extra-)?index-url|find-links|editable|requirement|constraint|target"
    r"|trusted-host|(?:no|only)-binary))\s+\S+|\S+"
)
# A project, an archive or another list, which may install anything.
_UNREAD = re.compile(
    r"-[erc]|--(?:editable|requirement|constraint)|[./~]|[\w+]+://|[A-Za-z]:\\|[\w.-]+[/\\][^:]*$"
    r"|[\w.+-]+\.(?:tar\.gz|zip)$"
)
_MACHINE_KEYS = ("os", "gpu", "driver", "kernel-module", "compute-capability", "cpu-lacks")


def parse_packages(
    lines: Sequence[str], os: str, python: str | None, *, conda: bool = False
) -> list[PackageSpec]:
    """Return each mention that applies to this system, unmerged."""
    if len(lines) > MAX_PACKAGES:
        raise InputError(f"There are {len(lines):,} packages; the limit is {MAX_PACKAGES:,}.")
    unread = [_without_secrets(line[len(UNREAD) :]) for line in lines if line.startswith(UNREAD)]
    lines = [line for line in lines if not line.startswith((UNREAD, BASE_IMAGE))]
    has_command = any(_CONDA_COMMAND.match(line[:MAX_CHARACTERS]) for line in lines)
    lines = [part for line in lines for part in _split_conda_command(text_of("packages", line))]
    # Beside conda's command or one of its CUDA packages, conda's spelling means a conda package.
    for_cpu = filter(None, (framework.conda_cpu_package for framework in FRAMEWORKS.values()))
    conda_only = (*CONDA_CUDAS, *for_cpu)
    is_conda_list = has_command or any(line.startswith(conda_only) for line in lines)
    return [PackageSpec(f"'{text}'", kind="unread", line=text) for text in unread] + [
        spec
        for line in lines
        for part in ([line] if conda else _split_pip_command(line))
        for spec in _parse(
            part, os, python, conda or (is_conda_list and bool(_CONDA_SPELLING.match(part)))
        )
    ]


def _split_conda_command(line: str) -> list[str]:
    """Return the packages of a pasted `conda install`, or of a line of an explicit export."""
    if url := _CONDA_URL.fullmatch(line):
        return [" ".join(url.groups())]
    command = _CONDA_COMMAND.match(line)
    if not command:
        return [re.sub(r"(?<=\d) *\+ *(?=c[pu])", "+", line)]
    words = re.sub(r"(?:-[cnp]|--channel|--name|--prefix)\s+\S+", "", command[1]).split()
    return [word.replace("==", "=") for word in words]


def _split_pip_command(line: str) -> list[str]:
    """Split a pasted `pip install`, with or without those two words, into its packages."""
    arguments = re.sub(r"^.*?\bpip3? install\s", "", line)
    words = _WORD.findall(arguments)
    pins = [word for word in words if re.match(r"['\"]?[\w.\[\]-]+==\d", word)]
    is_list = words[:1] == pins[:1] and all(re.match(r"[A-Za-z'\"-]", word) for word in words)
    is_command = arguments != line or len(pins) > 1 or is_list
    return words if is_command and ";" not in line else [line]


def _without_secrets(line: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?[^#\s]*", "", line)[:200]


def _not_a_package(text: str) -> Iterator[PackageSpec]:
    shown = _without_secrets(text)
    if _UNREAD.match(text):
        egg = re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*)", text)
        name = str(canonicalize_name(egg[1])) if egg else shown
        yield PackageSpec(ALIASES.get(name, name), kind="unread", line=shown)
    elif not any(framework.indexes_in([text])[0] for framework in FRAMEWORKS.values()):
        yield PackageSpec(shown.rstrip(":"), kind="option", line=shown)


def _parse(line: str, os: str, python: str | None, conda: bool) -> Iterator[PackageSpec]:
    text, _, marker = line.partition(";")
    if wheel := _WHEEL.search(unquote(text)):
        extras = re.match(r"[\w.-]+ ?(\[[^]]*\])", text)
        text = f"{wheel[1]}{extras[1] if extras else ''}=={wheel[2]}"
    text = text.strip().strip("'\",")
    if not text or not applies(marker, os, python):
        return
    if _UNREAD.match(text) or text.startswith(("-", "variables:")):
        yield from _not_a_package(text)
        return
    match = _LINE.fullmatch(_RUN_TOGETHER.sub(r"\1==", text))
    if not match:
        raise InputError(f"'{line[:80]}' is not a package. Write it like tensorflow==2.15.1.")
    name, rest = re.sub("^-", "_", canonicalize_name(match[1])), match[3].strip("() ")
    if name in _MACHINE_KEYS:
        raise InputError(
            f"'{line[:80]}' is not a package. A machine is described by check's flags, or in JSON."
        )
    version, bounds, build = "", "", ""
    if plain := _PLAIN_VERSION.fullmatch(rest):
        version, build = re.sub(r"\.[xX]$", ".*", plain[1]), plain[2] or ""
        if version.endswith("*"):
            fixed = version.rstrip(".*")
            version, bounds = "", f"=={fixed}.*" if fixed else ""
    elif conda:
        bounds = _conda_bounds(rest, line)
        build = "".join(re.findall(r"\d\*? +([A-Za-z*][\w.*]*)$", rest))
    elif rest and not rest.startswith("@"):
        bounds = _bounds(rest, line)
    version, _, variant = version.lower().partition("+")
    by_conda = (conda or (build and not rest.startswith("=="))) and not build.startswith("pypi")
    # conda's pytorch-gpu and pytorch-cpu say by their names what a build string would.
    build = build or (
        name[-3:] if name.endswith(("-gpu", "-cpu")) and ALIASES.get(name) in FRAMEWORKS else ""
    )
    yield PackageSpec(
        name=ALIASES.get(name, name),
        version=version,
        bounds=bounds,
        variant=variant,
        extras=frozenset(map(canonicalize_name, re.findall(r"[\w.-]+", match[2] or ""))),
        conda_build=build if by_conda else None,
        is_spelt_for_conda=bool(re.match("=[^=]", rest)),
        kind="url" if rest.startswith("@") else "release",
        line=_without_secrets(line.partition(";")[0].strip()),
    )


def _conda_bounds(text: str, line: str) -> str:
    """Return conda's bounds in pip's notation. Of alternatives (a|b), the first is taken."""
    spelt = re.sub(r"^(?=\d)", "=", text)
    shared = re.match(r"(?:[<>!~=]=?\s*\d+(?:\.\d+)*(?:\.\*)?,?\s*)*", spelt)
    bounds = re.sub(r"(?<![<>!~=])=\s*([\d.]*\d)(?:\.\*)?", r"==\1.*", shared[0] if shared else "")
    return _bounds(re.sub(r"([<>~]=?\s*[\d.]*\d)\.\*", r"\1", bounds), line)


def _bounds(text: str, line: str) -> str:
    if text.count(",") >= MAX_BOUNDS:
        raise InputError(f"'{line[:40]}...' has over {MAX_BOUNDS} bounds. Keep those that count.")
    try:
        return str(SpecifierSet(text))
    except InvalidSpecifier:
        raise InputError(
            f"The version in '{line[:80]}' cannot be read. Write it like ==2.15.1 or >=2.15."
        ) from None
