"""Every mention of a package, merged into one requirement as pip merges them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from gpufleet_compat.catalogue.published_builds import published
from gpufleet_compat.described.requirements.lines import UNREAD, PackageLines
from gpufleet_compat.described.requirements.markers import applies, likeliest_python, pythons_in
from gpufleet_compat.described.requirements.parser import MAX_BOUNDS, parse_packages
from gpufleet_compat.described.requirements.ranges import can_be_met
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import allows, intersect_ranges, minor_of, tagged
from gpufleet_proto.errors import InputError


@dataclass(frozen=True)
class Requirements:
    """The merged requirements. Both maps are keyed and sorted by package name."""

    wanted: dict[str, PackageSpec]
    # Constraints on packages that no line asks for. They count only if one is pulled in.
    constraints: dict[str, PackageSpec]
    # The given Python, or else the one that the lines ask for.
    python: str | None
    # The Python for which conditions were evaluated, or that was picked from a range.
    assumed_python: str | None


def merge(lines: PackageLines, os: str, python: str | None) -> Requirements:
    """Merge each package's mentions. Raise InputError if no version meets them all."""
    by_conda = parse_packages(lines.conda_packages, os, python, conda=True)
    pip_lines = [*lines.packages, *lines.constraints]
    assumed = None
    if not python:
        assumed = likeliest_python(pip_lines, os)
        specs = [*by_conda, *parse_packages(lines.packages, os, assumed)]
        python = max((m.release for m in specs if m.name == "python"), default="") or None
        if not python and (allowed := _python_range(lines, specs, os)):
            python = _suitable_python(allowed, specs, os)
            assumed = python if len(pythons_in(allowed)) > 1 else None
        elif python:
            assumed = None
    asked = _by_name([*by_conda, *parse_packages(lines.packages, os, python or assumed)])
    limits = _by_name(parse_packages(lines.constraints, os, python or assumed))
    wanted = {name: _conda_then_pip(specs, limits.pop(name, [])) for name, specs in asked.items()}
    # A range that holds the Python has been dealt with.
    for specs_by_name in (limits, asked):
        ranges = [spec.specifier for spec in specs_by_name.get("python", ())]
        if python and ranges and can_be_met(intersect_ranges(*ranges, f"=={minor_of(python)}.*")):
            limits.pop("python", None)
            if "python" in wanted and not wanted["python"].release:
                wanted["python"] = replace(wanted["python"], version=python, bounds="")
    pip_lines = [line for line in pip_lines if _is_index_for(line, os, python or assumed)]
    for name in wanted.keys() & FRAMEWORKS.keys():
        indexes, has_pypi = FRAMEWORKS[name].indexes_in(pip_lines)
        wanted[name] = replace(wanted[name], indexes=indexes, is_on_pypi=has_pypi)
    constraints = {name: _merged(specs) for name, specs in limits.items()}
    return Requirements(wanted, constraints, python, assumed)


def _is_index_for(line: str, os: str, python: str | None) -> bool:
    return (
        "://" in line
        and not line.startswith(UNREAD)
        and applies(line.partition(";")[2], os, python)
    )


def _python_range(lines: PackageLines, specs: Sequence[PackageSpec], os: str) -> str:
    limits = parse_packages(lines.constraints, os, None)
    ranges = (spec.specifier for spec in (*specs, *limits) if spec.name == "python")
    return intersect_ranges(*ranges)


def _suitable_python(allowed: str, specs: Sequence[PackageSpec], os: str) -> str:
    """Return the likeliest Python in the range for which the pinned frameworks have wheels."""
    pins = [spec for spec in specs if spec.is_pinned and framework_of(spec.name)]
    rows = filter(None, (published(pin.name, pin.version, os) for pin in pins))
    with_wheels = [row.pythons for row in rows if row.pythons]
    return max(pythons_in(allowed), key=lambda python: sum(python in each for each in with_wheels))


def _by_name(specs: Iterable[PackageSpec]) -> dict[str, list[PackageSpec]]:
    grouped = defaultdict(list)
    for spec in sorted(set(specs), key=lambda spec: (spec.name, spec.line)):
        grouped[spec.name].append(spec)
    return dict(grouped)


def _conda_then_pip(
    specs: Sequence[PackageSpec], constraints: Sequence[PackageSpec]
) -> PackageSpec:
    """Merge conda's mentions, then pip's. pip keeps conda's package only if it meets pip's."""
    conda_specs = [spec for spec in specs if spec.conda_build is not None]
    pip_specs = [spec for spec in specs if spec.conda_build is None]
    if not pip_specs:
        return _merged(conda_specs)
    by_pip = _merged([*pip_specs, *constraints])
    if not conda_specs:
        return by_pip
    by_conda = _merged(conda_specs)
    if by_pip.kind != "release" or by_pip.variant or not _compatible([by_conda, by_pip]):
        return by_pip
    return _merged([by_conda, by_pip])


def _merged(specs: Sequence[PackageSpec]) -> PackageSpec:
    if len(specs) == 1:
        return specs[0]
    bounds = intersect_ranges(*(spec.specifier for spec in specs))
    if bounds.count(",") >= MAX_BOUNDS:
        raise InputError(f"{specs[0].name} has over {MAX_BOUNDS} bounds. Keep those that count.")
    if not _compatible(specs):
        clash = next((pair for pair in combinations(specs, 2) if not _compatible(pair)), specs)
        named = " and ".join(f"'{spec.line[:80]}'" for spec in clash)
        raise InputError(f"No {specs[0].name} meets {named} at once. Keep one, or change it.")
    pin = _pin(specs)
    builds = [spec.conda_build for spec in specs if spec.conda_build is not None]
    return replace(
        pin or replace(specs[0], version="", variant="", bounds=bounds),
        extras=frozenset().union(*(spec.extras for spec in specs)),
        conda_build=max(builds, key=lambda build: (len(build), build), default=None),
        kind=next((spec.kind for spec in specs if spec.kind != "release"), "release"),
        line=", ".join(spec.line for spec in specs),
    )


def _pin(specs: Sequence[PackageSpec]) -> PackageSpec | None:
    """Return the most exact pin: 2.1.0+cu118 meets ==2.1.0, but not the other way round."""
    pins = [spec for spec in specs if spec.is_pinned]
    return max(pins, key=lambda pin: (pin.variant, len(pin.version), pin.version), default=None)


def _compatible(specs: Sequence[PackageSpec]) -> bool:
    if pin := _pin(specs):
        version = tagged(pin.version, pin.variant)
        return all(allows(spec.specifier, version) for spec in specs)
    return can_be_met(intersect_ranges(*(spec.specifier for spec in specs)))
