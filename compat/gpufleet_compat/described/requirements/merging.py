"""Every mention of a package, merged into one requirement as pip merges them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from gpufleet_compat.described.requirements.markers import likeliest_python
from gpufleet_compat.described.requirements.parser import MAX_BOUNDS, parse_packages
from gpufleet_compat.described.requirements.ranges import can_be_met
from gpufleet_compat.described.text.package_lines import PackageLines
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import allows, joined, tagged
from gpufleet_proto.errors import InputError


@dataclass(frozen=True)
class Requirements:
    """Both maps are by name, in the order of the names."""

    wanted: dict[str, PackageSpec]
    # Of packages that no line asks for. They count only if another package pulls them in.
    constraints: dict[str, PackageSpec]
    # As given, or else as conda is asked for.
    python: str | None
    # The Python for which conditions were evaluated, where there are some and none is given.
    assumed_python: str | None


def merge(lines: PackageLines, os: str, python: str | None) -> Requirements:
    """Raises InputError, naming the lines, where no version meets all mentions of a package."""
    by_conda = parse_packages(lines.conda_packages, os, python, conda=True)
    pips = [*lines.packages, *lines.constraints]
    assumed = None if python else likeliest_python(pips, os)
    if not python:
        mentions = [*by_conda, *parse_packages(lines.packages, os, assumed)]
        python = max((m.release for m in mentions if m.name == "python"), default="") or None
    asked = _by_name([*by_conda, *parse_packages(lines.packages, os, python or assumed)])
    limits = _by_name(parse_packages(lines.constraints, os, python or assumed))
    wanted = {name: _in_turn(mentions, limits.pop(name, [])) for name, mentions in asked.items()}
    for name in wanted.keys() & FRAMEWORKS.keys():
        indexes, has_pypi = FRAMEWORKS[name].indexes_in(pips)
        wanted[name] = replace(wanted[name], indexes=indexes, is_on_pypi=has_pypi)
    constraints = {name: _merged(mentions) for name, mentions in limits.items()}
    return Requirements(wanted, constraints, python, None if python else assumed)


def _by_name(mentions: Iterable[PackageSpec]) -> dict[str, list[PackageSpec]]:
    grouped = defaultdict(list)
    for mention in sorted(set(mentions), key=lambda mention: (mention.name, mention.line)):
        grouped[mention.name].append(mention)
    return dict(grouped)


def _in_turn(mentions: Sequence[PackageSpec], constraints: Sequence[PackageSpec]) -> PackageSpec:
    """conda installs first. pip then keeps what meets its own lines, and replaces the rest."""
    condas = [mention for mention in mentions if mention.conda_build is not None]
    pips = [mention for mention in mentions if mention.conda_build is None]
    if not pips:
        return _merged(condas)
    by_pip = _merged([*pips, *constraints])
    if not condas:
        return by_pip
    by_conda = _merged(condas)
    if by_pip.kind != "release" or by_pip.variant or not _agree([by_conda, by_pip]):
        return by_pip
    return _merged([by_conda, by_pip])


def _merged(mentions: Sequence[PackageSpec]) -> PackageSpec:
    if len(mentions) == 1:
        return mentions[0]
    bounds = joined(*(mention.specifier for mention in mentions))
    if bounds.count(",") >= MAX_BOUNDS:
        raise InputError(f"{mentions[0].name} has over {MAX_BOUNDS} bounds. Keep those that count.")
    if not _agree(mentions):
        clash = next((pair for pair in combinations(mentions, 2) if not _agree(pair)), mentions)
        named = " and ".join(f"'{mention.line[:80]}'" for mention in clash)
        raise InputError(f"No {mentions[0].name} meets {named} at once. Keep one, or change it.")
    pin = _pin(mentions)
    builds = [mention.conda_build for mention in mentions if mention.conda_build is not None]
    return replace(
        pin or replace(mentions[0], version="", variant="", bounds=bounds),
        extras=frozenset().union(*(mention.extras for mention in mentions)),
        conda_build=max(builds, key=lambda build: (len(build), build), default=None),
        kind=next((mention.kind for mention in mentions if mention.kind != "release"), "release"),
        line=", ".join(mention.line for mention in mentions),
    )


def _pin(mentions: Sequence[PackageSpec]) -> PackageSpec | None:
    """Return the most exact pin: 2.1.0+cu118 meets ==2.1.0, but not the other way round."""
    pins = [mention for mention in mentions if mention.is_pinned]
    return max(pins, key=lambda pin: (pin.variant, len(pin.version), pin.version), default=None)


def _agree(mentions: Sequence[PackageSpec]) -> bool:
    if pin := _pin(mentions):
        version = tagged(pin.version, pin.variant)
        return all(allows(mention.specifier, version) for mention in mentions)
    return can_be_met(joined(*(mention.specifier for mention in mentions)))
