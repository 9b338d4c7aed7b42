"""What installing a list of packages would put in, and what of the list cannot be judged."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations

from gpufleet_compat.catalogue.published_builds import Published, published
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.conda import conda_libraries
from gpufleet_compat.described.builds.declared import (
    declared_ranges,
    has_suitable_version,
    telling_versions,
)
from gpufleet_compat.described.builds.gpu_packages import is_gpu_package
from gpufleet_compat.described.builds.installed import Installed
from gpufleet_compat.described.builds.resolver import Resolver, refuse_misspelt_framework
from gpufleet_compat.described.facts.environment import (
    gets_wheels,
    install,
    install_conda_libraries,
    is_followed,
)
from gpufleet_compat.described.requirements.merging import merge
from gpufleet_compat.described.requirements.ranges import can_be_met, is_between
from gpufleet_compat.described.text.package_lines import PackageLines
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.model.package_spec import CONDA_CUDAS, PackageSpec
from gpufleet_compat.model.versions import is_older, joined, prefix_matches
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Site

_MAX_NAMED = 8


@dataclass
class Installation:
    os: str
    python: str | None
    # Those that the lines name, whether or not they would change.
    frameworks: set[str]
    choices: list[ResolvedBuild] = field(default_factory=list)
    # The other packages that would change and that some rule reads, each with its version.
    packages: dict[str, PackageSpec] = field(default_factory=dict)
    # The versions of conda's "cuda" and "cudnn" that would be put in.
    libraries: dict[str, str] = field(default_factory=dict)
    not_judged: list[str] = field(default_factory=list)
    # Names of what was left open, such as "torch version", and whole sentences.
    assumed: list[str] = field(default_factory=list)
    # Sentences on why a verdict of ok would not cover the list.
    gaps: list[str] = field(default_factory=list)
    # Sentences on why pip would refuse the list.
    conflicts: list[str] = field(default_factory=list)

    @property
    def doubts(self) -> list[str]:
        """Return the gaps, and the builds that the catalogue cannot tell."""
        return [*(f"{choice.doubt}." for choice in self.choices if choice.doubt), *self.gaps]

    @property
    def without_their_cudnn(self) -> list[ResolvedBuild]:
        """Return the builds that come with a cuDNN wheel for which the list names another major."""

        def is_replaced(row: Published) -> bool:
            wheel = self.packages.get(f"nvidia-cudnn-cu{row.cuda.partition('.')[0]}")
            cudnn = row.cudnn or (published(row.distribution, row.version, self.os) or row).cudnn
            return bool(wheel and not prefix_matches(wheel.version, cudnn.partition(".")[0]))

        return [
            choice
            for choice in self.choices
            if choice.row and gets_wheels(choice, self.os) and is_replaced(choice.row)
        ]

    @property
    def missing_wheels(self) -> dict[str, str]:
        """Return, by framework, a sentence on each build that pip lacks for this Python."""
        return {
            choice.framework: f"pip has no {choice.framework} {choice.version} for Python "
            f"{self.python}. Its wheels are for Python {pythons[0]} to {pythons[-1]}."
            for choice in self.choices
            if self.python and choice.row and not choice.from_conda
            if (pythons := choice.row.pythons)
            if not is_between(self.python, pythons[0], pythons[-1])
        }

    def require_installable(self) -> None:
        """Raise InputError if pip would refuse the list."""
        if self.conflicts:
            raise InputError(f"pip cannot install these together: {self.conflicts[0]}")
        if self.missing_wheels:
            raise InputError(" ".join(self.missing_wheels.values()))

    def apply_to(self, environment: Environment, site: Site) -> None:
        if self.choices or self.packages:
            install(environment, site, self.choices, self.packages, self.os)
        install_conda_libraries(environment, self.libraries, self.os)


def resolve(
    lines: PackageLines,
    os: str = "linux",
    python: str | None = None,
    installed: Environment | None = None,
    *,
    nightly_is_early: bool = False,
) -> Installation:
    """Work out what pip and conda would install, in a new environment or over `installed`.

    Raises InputError for lines that contradict each other, or a release that does not exist.
    """
    merged = merge(lines, os, python)
    wanted, constraints = dict(merged.wanted), merged.constraints
    refuse_misspelt_framework(wanted)
    has = Installed(installed or Environment())
    result = Installation(os, merged.python, set(filter(None, map(framework_of, wanted))))
    if merged.assumed_python:
        result.assumed.append(f"The lines' conditions are for Python {merged.assumed_python}.")
    for framework in FRAMEWORKS.values():
        if framework.name in wanted:
            _follow_companions(result, framework, wanted)
            if limit := constraints.get(framework.native_distribution):
                wanted[limit.name] = limit

    needed = _without_kept_frameworks(wanted, has)
    limits = {name: limit for name, limit in constraints.items() if is_followed(name)}
    for choice in Resolver(limits | needed, os, merged.python, nightly_is_early).choices():
        if not (_is_kept(choice.framework, wanted, has) and has.has_extras_of(choice)):
            result.choices.append(choice)
    result.assumed += [f"{c.framework} version" for c in result.choices if c.version_is_assumed]
    result.assumed += [f"{c.framework} build" for c in result.choices if c.build_is_assumed]

    _compare_builds(result, wanted)
    pulled_in = {name for choice in result.choices for name in _declared(choice, result)}
    wanted |= {name: limit for name, limit in limits.items() if name in pulled_in}
    for name, package in wanted.items():
        if is_followed(name) and package.kind == "release" and not has.meets(package, wanted):
            _add_package(result, package, has.versions.get(name, ""))
    # Where a framework and its compiled code are pinned apart, the rules must see both versions.
    for choice in result.choices:
        if native := FRAMEWORKS[choice.framework].native_distribution:
            result.packages |= {n: needed[n] for n in (choice.framework, native) if n in needed}
    result.gaps += [
        f"The list replaces the cuDNN that {choice.framework} {choice.version} may depend on."
        for choice in result.without_their_cudnn
        if choice.row and choice.row.bundled and not choice.row.was_read
    ]
    libraries = conda_libraries(wanted)
    result.libraries = {
        key: package.release for key, package in libraries.items() if not has.meets(package, wanted)
    }
    _name_the_rest(result, wanted, constraints, {package.name for package in libraries.values()})
    if lines and not result.gaps and wanted.keys() <= {"python", *result.not_judged}:
        result.gaps.append("None of the packages was judged.")
    return result


def _follow_companions(
    result: Installation, framework: Framework, wanted: dict[str, PackageSpec]
) -> None:
    """Narrow a framework to the series that its pinned companions are for."""
    for companion in filter(None, map(wanted.get, framework.companions)):
        main, series = wanted[framework.name], framework.series_for(companion)
        if not series or main.is_nightly:
            continue
        bounds = joined(main.specifier, f"=={series}.*")
        if not can_be_met(bounds):
            apart = f"'{companion.line}' is for {main.name} {series}, but '{main.line}' is given."
            is_certain = not is_older(framework.last_in_lockstep, series)
            (result.conflicts if is_certain else result.gaps).append(apart)
        elif not main.is_pinned:
            wanted[main.name] = replace(main, version="", bounds=bounds)


def _is_kept(framework: str, wanted: Mapping[str, PackageSpec], has: Installed) -> bool:
    parts = [package for name, package in wanted.items() if framework_of(name) == framework]
    return has.has_framework(framework) and all(has.meets(part, wanted) for part in parts)


def _without_kept_frameworks(
    wanted: Mapping[str, PackageSpec], has: Installed
) -> dict[str, PackageSpec]:
    """Leave out a framework that is installed as asked, or pin it there if extras are asked for."""
    needed = {}
    for name, package in wanted.items():
        framework = framework_of(name)
        if not framework or not _is_kept(framework, wanted, has):
            needed[name] = package
        elif package.extras and not FRAMEWORKS[framework].brings_cuda and has.versions.get(name):
            needed[name] = replace(package, version=has.versions[name], bounds="")
    return needed


def _declared(choice: ResolvedBuild, result: Installation) -> dict[str, str]:
    if not choice.row or choice.from_conda:
        return {}
    cuda_extras = set(re.findall(r'extra == "(\w+-cuda)"', " ".join(choice.row.requires)))
    extras = cuda_extras if choice.with_cuda else ()
    return declared_ranges(choice.row, result.os, result.python, extras)


def _compare_builds(result: Installation, wanted: Mapping[str, PackageSpec]) -> None:
    """Note the first package of which each two builds require versions that exclude each other."""
    # A pin may come from `pip freeze`, and then says which of the two was installed last.
    pinned = {name for name, package in wanted.items() if package.version}
    for pair in combinations(result.choices, 2):
        ours, theirs = (_declared(choice, result) for choice in pair)
        shared = sorted(ours.keys() & theirs.keys() - pinned)
        name = next(
            (name for name in shared if not can_be_met(joined(ours[name], theirs[name]))), ""
        )
        if not name:
            continue
        clash = ", but ".join(
            f"{choice.framework} {choice.version} requires {name}{declared[name]}"
            for choice, declared in zip(pair, (ours, theirs), strict=True)
        )
        if any(choice.version_is_assumed or choice.build_is_assumed for choice in pair):
            result.gaps.append(f"{clash}. pip may go back to other releases, so pin both.")
        else:
            result.conflicts.append(f"{clash}.")


def _add_package(result: Installation, package: PackageSpec, installed_version: str) -> None:
    """Add a package that a rule reads, such as NumPy, with the version that stands for it."""
    name, bounds = package.name, package.specifier
    for choice in result.choices:
        declared = _declared(choice, result).get(name, "")
        requires = f"{choice.framework} {choice.version} requires {name}{declared}"
        if not declared or can_be_met(joined(bounds, declared)):
            bounds = joined(bounds, declared)
        elif package.version or package.conda_build is not None:
            # A pin may come from `pip freeze`, and many stacks work outside their declared ranges.
            result.assumed.append(f"'{package.line}' is installed afterwards, as {requires}.")
        else:
            result.conflicts.append(f"{requires}, but '{package.line}' is given.")
    if package.version:
        result.packages[name] = package
        return
    result.assumed.append(f"{name} version")
    # As where it is not named at all, a version that suits is assumed, if the range has one.
    builds = [(choice.framework, choice.version) for choice in result.choices]
    is_left_open = builds and not installed_version and not name.startswith("nvidia-")
    if is_left_open and has_suitable_version(name, bounds, builds, result.os):
        return
    if versions := telling_versions(name, bounds):
        result.packages[name] = replace(package, version=versions[-1], bounds="")


def _name_the_rest(
    result: Installation,
    wanted: Mapping[str, PackageSpec],
    constraints: Mapping[str, PackageSpec],
    libraries: set[str],
) -> None:
    """List what no rule reads, and say where that leaves the list without a verdict."""
    chooses_build = any(
        framework_of(name) and package.conda_build is not None for name, package in wanted.items()
    )
    for_cpu = [framework.conda_cpu_package for framework in FRAMEWORKS.values()]

    def is_judged(package: PackageSpec) -> bool:
        name = package.name
        if name == "python":
            return bool(package.release) and prefix_matches(package.release, result.python or "")
        return bool(
            framework_of(name)
            or name in libraries
            or (package.kind == "release" and is_followed(name))
            or (chooses_build and name in (*CONDA_CUDAS, *for_cpu, "cudnn"))
        )

    rest = [package for package in wanted.values() if not is_judged(package)]
    result.not_judged = [package.name for package in rest]
    result.not_judged += [name for name in constraints if name not in wanted]
    unread = [package.name for package in rest if package.kind == "unread"]
    with_gpu_code = [
        package.name
        for package in rest
        if package.kind in ("release", "url") and is_gpu_package(package, result.frameworks)
    ]
    if with_gpu_code:
        result.gaps.append(f"GPU packages that were not judged: {some_of(with_gpu_code)}.")
    if unread:
        result.gaps.append(f"What these install was not read: {some_of(unread)}.")


def some_of(names: list[str]) -> str:
    """Return the first few names, and the count of the rest."""
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")
