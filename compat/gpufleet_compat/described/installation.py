"""Works out what a list of packages would install, and which parts cannot be judged."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations

from packaging.requirements import Requirement

from gpufleet_common.watched_packages import WATCHED
from gpufleet_compat.catalogue.data_files import Row
from gpufleet_compat.catalogue.known_failures import known_failures
from gpufleet_compat.catalogue.published_builds import PublishedBuild, published
from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.addons import (
    ResolvedAddon,
    bring_frameworks,
    candidates,
    doubt_on,
    resolve_addon,
)
from gpufleet_compat.described.builds.conda import conda_libraries
from gpufleet_compat.described.builds.declared import (
    declared_ranges,
    has_suitable_version,
    sample_versions,
)
from gpufleet_compat.described.builds.resolver import Resolver, refuse_misspelt_framework
from gpufleet_compat.described.builds.standalone import standalone_build
from gpufleet_compat.described.facts.environment import (
    gets_wheels,
    has_rules,
    install,
    install_addons,
    install_conda_libraries,
)
from gpufleet_compat.described.installed import Installed
from gpufleet_compat.described.not_judged import gaps_left_by, packages_not_judged
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.requirements.merging import merge
from gpufleet_compat.described.requirements.ranges import can_be_met, is_between
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.model.package_spec import PackageSpec
from gpufleet_compat.model.versions import (
    intersect_ranges,
    is_older,
    prefix_matches,
    satisfies,
    tagged,
)
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Site


@dataclass
class Installation:
    os: str
    python: str | None
    # The frameworks that the lines name, whether or not they would change.
    frameworks: set[str]
    # Whether pip is yet to install it. What a description leaves open is assumed to suit.
    is_new: bool = True
    builds: list[ResolvedBuild] = field(default_factory=list)
    # The other packages that would change and that some rule reads, each with its version.
    packages: dict[str, PackageSpec] = field(default_factory=dict)
    # The ranges of those that are left open.
    bounds: dict[str, str] = field(default_factory=dict)
    # The add-ons that would change, and the other packages that a known failure names.
    addons: list[ResolvedAddon] = field(default_factory=list)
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
        """Sentences on each build that the catalogue lacks, followed by the gaps."""
        return [*(f"{build.doubt}." for build in self.builds if build.doubt), *self.gaps]

    @property
    def with_replaced_cudnn(self) -> list[ResolvedBuild]:
        """The builds whose cuDNN wheel the list replaces with another major."""

        def is_replaced(row: PublishedBuild) -> bool:
            wheel = self.packages.get(f"nvidia-cudnn-cu{row.cuda.partition('.')[0]}")
            cudnn = row.cudnn or (published(row.distribution, row.version, self.os) or row).cudnn
            return bool(wheel and not prefix_matches(wheel.version, cudnn.partition(".")[0]))

        return [
            build
            for build in self.builds
            if build.row and gets_wheels(build, self.os) and is_replaced(build.row)
        ]

    @property
    def missing_wheels(self) -> dict[str, str]:
        """By framework, a sentence on each build that pip lacks for this Python."""
        return {
            build.framework: f"pip has no {build.framework} {build.version} for Python "
            f"{self.python}. Its wheels are for Python {pythons[0]} to {pythons[-1]}."
            for build in self.builds
            if self.python and build.row and not build.from_conda
            if (pythons := build.row.pythons)
            if not is_between(self.python, pythons[0], pythons[-1])
        }

    def left_to_pip(self, framework: str) -> Iterator[Row]:
        """Yield the known failures with the newest release of what a build needs, left open."""
        for build in self.builds:
            if build.framework != framework or not build.row or build.from_conda:
                continue
            declared = _declared_by(build, self)
            for row in known_failures(
                framework, build.version, os=self.os, cuda=build.row.cuda, is_published=True
            ):
                clash = Requirement(row.get("package", "none"))
                if clash.name in declared and clash.name not in self.packages:
                    bounds = intersect_ranges(declared[clash.name], self.bounds.get(clash.name, ""))
                    newest = sample_versions(clash.name, bounds, self.python)[-1:]
                    if newest and satisfies(newest[0], str(clash.specifier)):
                        yield row

    def require_installable(self) -> None:
        """Raise InputError if pip would refuse the list."""
        if self.conflicts:
            raise InputError(f"pip cannot install these together: {self.conflicts[0]}")
        if self.missing_wheels:
            raise InputError(" ".join(self.missing_wheels.values()))

    def apply_to(self, environment: Environment, site: Site) -> None:
        if self.builds or self.packages or self.addons:
            install(environment, site, self.builds, self.packages, self.os)
        install_addons(site, self.addons, self.os, self.python)
        install_conda_libraries(environment, self.libraries, self.os)


def resolve(
    lines: PackageLines,
    os: str = "linux",
    python: str | None = None,
    installed: Environment | None = None,
    *,
    nightly_is_early: bool = False,
    is_new: bool = True,
) -> Installation:
    """Work out what pip and conda would install, in a new environment or over `installed`.

    Raises InputError for lines that contradict each other, or a release that does not exist.
    """
    merged = merge(lines, os, python)
    wanted, constraints = dict(merged.wanted), merged.constraints
    refuse_misspelt_framework(wanted)
    env = Installed(installed or Environment())
    changing = {
        n: spec for n, spec in wanted.items() if framework_of(n) or not env.meets(spec, wanted)
    }
    bring_frameworks(changing, os, merged.python, env.versions)
    wanted |= changing
    result = Installation(os, merged.python, set(filter(None, map(framework_of, wanted))), is_new)
    if merged.assumed_python:
        result.assumed.append(f"The lines' conditions are for Python {merged.assumed_python}.")
    for framework in FRAMEWORKS.values():
        if framework.name in wanted:
            _narrow_to_companions(result, framework, wanted)
            if limit := constraints.get(framework.native_distribution):
                wanted[limit.name] = limit

    needed = _without_kept_frameworks(wanted, env)
    limits = {name: limit for name, limit in constraints.items() if has_rules(name)}
    for build in Resolver(limits | needed, os, merged.python, nightly_is_early).builds():
        if not (_is_kept(build.framework, wanted, env) and env.has_extras_of(build)):
            result.builds.append(build)
    judged = _add_addons(result, wanted, env)
    result.assumed += [f"{b.framework} version" for b in result.builds if b.version_is_assumed]
    result.assumed += [f"{b.framework} build" for b in result.builds if b.build_is_assumed]

    _note_conflicts(result, wanted)
    pulled_in = {name for build in result.builds for name in _declared_by(build, result)}
    wanted |= {name: limit for name, limit in limits.items() if name in pulled_in}
    for name, package in wanted.items():
        if has_rules(name) and package.kind == "release" and not env.meets(package, wanted):
            _add_package(result, package, env.versions.get(name, ""))
    # Where a framework and its compiled code are pinned apart, the rules must see both versions.
    for build in result.builds:
        if native := FRAMEWORKS[build.framework].native_distribution:
            result.packages |= {n: needed[n] for n in (build.framework, native) if n in needed}
    result.gaps += [
        f"The list replaces the cuDNN that {build.framework} {build.version} may depend on."
        for build in result.with_replaced_cudnn
        if build.row and build.row.bundled and not build.row.was_read
    ]
    libraries = conda_libraries(wanted)
    result.libraries = {
        key: package.release for key, package in libraries.items() if not env.meets(package, wanted)
    }
    judged |= {package.name for package in libraries.values()}
    rest = packages_not_judged(wanted, judged, result.python)
    result.not_judged = [package.name for package in rest]
    result.not_judged += [name for name in constraints if name not in wanted]
    result.gaps += gaps_left_by(rest, result.frameworks)
    if lines and not result.gaps and wanted.keys() <= {"python", *result.not_judged}:
        result.gaps.append("None of the packages was judged.")
    return result


def _add_addons(
    result: Installation, wanted: Mapping[str, PackageSpec], env: Installed
) -> set[str]:
    """Add the add-ons and standalone packages. Return the names that the catalogue covers."""
    frameworks = {name: env.versions[name] for name in FRAMEWORKS if name in env.versions}
    for build in result.builds:
        variant = build.row.variant if build.row and "+" not in build.version else ""
        frameworks[build.framework] = tagged(build.version, variant)
    judged = set()
    for name, spec in wanted.items():
        if framework_of(name) or has_rules(name) or spec.kind != "release":
            continue
        addon = resolve_addon(spec, wanted, frameworks, result.os, result.python, result.is_new)
        standalone = standalone_build(addon, wanted, result.os, result.python) if addon else None
        is_covered = bool(standalone or (addon and addon.row and addon.row.framework in frameworks))
        judged |= {name} if is_covered else set()
        judged |= {standalone.framework} if standalone else set()
        if env.meets(spec, wanted):
            continue
        if standalone:
            result.builds.append(standalone)
        elif addon and is_covered:
            result.addons.append(addon)
            result.assumed += [f"{name} version"] if addon.version_is_assumed else []
            result.gaps += filter(None, [doubt_on(addon, frameworks)])
        elif addon and spec.is_pinned:
            result.addons.append(addon)
        elif name in WATCHED:
            # Where its version is left open, one that suits is assumed.
            row = addon.row if addon else None
            result.addons.append(ResolvedAddon(name, spec.release, row, spec.extras))
    return judged


def _narrow_to_companions(
    result: Installation, framework: Framework, wanted: dict[str, PackageSpec]
) -> None:
    """Narrow a framework to the series that its pinned companions are for."""
    for companion in filter(None, map(wanted.get, framework.companions)):
        main, series = wanted[framework.name], framework.series_for(companion)
        if not series or main.is_nightly:
            continue
        bounds = intersect_ranges(main.specifier, f"=={series}.*")
        if not can_be_met(bounds):
            apart = f"'{companion.line}' is for {main.name} {series}, but '{main.line}' is given."
            is_certain = not is_older(framework.last_in_lockstep, series)
            # Once both are installed, its symbols decide.
            rows = candidates(companion, result.os, result.python)
            is_compared = any(row.loads_with for row in rows) and companion.conda_build is None
            if is_certain and (result.is_new or not is_compared):
                result.conflicts.append(apart)
            elif not is_compared:
                result.gaps.append(apart)
        elif not main.is_pinned:
            wanted[main.name] = replace(main, version="", bounds=bounds)


def _is_kept(framework: str, wanted: Mapping[str, PackageSpec], env: Installed) -> bool:
    parts = [package for name, package in wanted.items() if framework_of(name) == framework]
    return env.has_framework(framework) and all(env.meets(part, wanted) for part in parts)


def _without_kept_frameworks(
    wanted: Mapping[str, PackageSpec], env: Installed
) -> dict[str, PackageSpec]:
    """Leave out a framework that is installed as asked, or pin it there if extras are asked for."""
    needed = {}
    for name, package in wanted.items():
        framework = framework_of(name)
        if not framework or not _is_kept(framework, wanted, env):
            needed[name] = package
        elif package.extras and not FRAMEWORKS[framework].brings_cuda and env.versions.get(name):
            needed[name] = replace(package, version=env.versions[name], bounds="")
    return needed


def _declared_by(build: ResolvedBuild, result: Installation) -> dict[str, str]:
    if not build.row or build.from_conda:
        return {}
    cuda_extras = set(re.findall(r'extra == "(\w+-cuda)"', " ".join(build.row.requires)))
    extras = cuda_extras if build.with_cuda else ()
    return declared_ranges(build.row, result.os, result.python, extras)


def _note_conflicts(result: Installation, wanted: Mapping[str, PackageSpec]) -> None:
    """For each pair of builds, record the first package on whose version they conflict."""
    # A pin may come from `pip freeze`, and then says which of the two was installed last.
    pinned = {name for name, package in wanted.items() if package.version}
    for pair in combinations(result.builds, 2):
        first, second = (_declared_by(build, result) for build in pair)
        shared = sorted(first.keys() & second.keys() - pinned)
        name = next(
            (
                name
                for name in shared
                if not can_be_met(intersect_ranges(first[name], second[name]))
            ),
            "",
        )
        if not name:
            continue
        clash = ", but ".join(
            f"{build.framework} {build.version} requires {name}{declared[name]}"
            for build, declared in zip(pair, (first, second), strict=True)
        )
        if any(build.version_is_assumed or build.build_is_assumed for build in pair):
            result.gaps.append(f"{clash}. pip may go back to other releases, so pin both.")
        else:
            result.conflicts.append(f"{clash}.")


def _add_package(result: Installation, package: PackageSpec, installed_version: str) -> None:
    """Add a package that a rule reads, such as NumPy, with the version that stands for it."""
    name, bounds = package.name, package.specifier
    for build in result.builds:
        declared = _declared_by(build, result).get(name, "")
        requires = f"{build.framework} {build.version} requires {name}{declared}"
        if not declared or can_be_met(intersect_ranges(bounds, declared)):
            bounds = intersect_ranges(bounds, declared)
        elif package.version or package.conda_build is not None:
            # A pin may come from `pip freeze`, and many stacks work outside their declared ranges.
            result.assumed.append(f"'{package.line}' is installed afterwards, as {requires}.")
        else:
            result.conflicts.append(f"{requires}, but '{package.line}' is given.")
    if package.version:
        result.packages[name] = package
        return
    result.assumed.append(f"{name} version")
    result.bounds[name] = bounds
    # As where it is not named at all, a version that suits is assumed, if the range has one.
    frameworks = [(build.framework, build.version) for build in result.builds]
    is_left_open = frameworks and not installed_version and not name.startswith("nvidia-")
    if is_left_open and has_suitable_version(name, bounds, frameworks, result.os):
        return
    if versions := sample_versions(name, bounds, result.python):
        result.packages[name] = replace(package, version=versions[-1], bounds="")
