"""What an environment has already, and so which requirements pip or conda would leave alone."""

from collections.abc import Mapping

from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.declared import has_suitable_version
from gpufleet_compat.described.facts import synthetic
from gpufleet_compat.frameworks import ALIASES, FRAMEWORKS, framework_of
from gpufleet_compat.model import launches
from gpufleet_compat.model.package_spec import PackageSpec, cuda_beside
from gpufleet_compat.model.requirements import parsed
from gpufleet_compat.model.versions import allows, joined, prefix_matches
from gpufleet_proto.facts_pb2 import Environment


class Installed:
    def __init__(self, environment: Environment) -> None:
        imports = launches.Imports(environment, launches.activated(environment))
        self._builds = {build.framework: build for build in imports.builds()}
        self._os = launches.os_of(environment)
        self._declared = [
            needed
            for site in imports.sites
            for package in site.packages
            for needed in parsed(package.requires)
            if not needed.marker
        ]
        # Of several copies, the one that Python imports is written last.
        self.versions = {
            package.name: package.version
            for site in reversed(imports.sites)
            for package in site.packages
            if not package.files_missing
        }
        for name in self._builds.keys() & FRAMEWORKS.keys():
            build = self._builds[name]
            self.versions[FRAMEWORKS[name].installed_as(build)] = build.version
        # An alias with a suffix, such as -gpu, is a metapackage: the plain one is written last.
        self._by_conda = {
            ALIASES.get(package.name, package.name): package
            for package in sorted(environment.conda_packages, key=lambda p: -len(p.name))
        }

    def meets(self, wanted: PackageSpec, others: Mapping[str, PackageSpec]) -> bool:
        """Return whether this version is there. Its extras may not be."""
        if wanted.kind != "release":
            return False
        if wanted.conda_build is None:
            version = self.versions.get(wanted.name)
            if version == "" and wanted.bounds:
                return self._could_be_in_range(wanted)
            return version is not None and allows(wanted.specifier, version)
        package = self._by_conda.get(wanted.name)
        if not package or not allows(wanted.specifier, package.version):
            return False
        if build := self._builds.get(framework_of(wanted.name) or ""):
            cuda = cuda_beside(others)
            if build.uses_cuda and FRAMEWORKS[build.framework].conda_cpu_package in others:
                return False
            if cuda and not (build.uses_cuda and prefix_matches(build.cuda_version, cuda)):
                return False
        return all(part in package.build for part in wanted.conda_build.split("*"))

    def _could_be_in_range(self, wanted: PackageSpec) -> bool:
        """A package with no version is taken to be of one that works with what is installed."""
        declared = (
            str(needed.specifier) for needed in self._declared if needed.name == wanted.name
        )
        builds = [(build.framework, build.version) for build in self._builds.values()]
        return has_suitable_version(wanted.name, joined(wanted.bounds, *declared), builds, self._os)

    def has_extras_of(self, choice: ResolvedBuild) -> bool:
        """Return whether the plugin and the NVIDIA wheels that `choice` stands for are there."""
        if not choice.row:
            return False
        names = [choice.row.distribution, *synthetic.pulled_in(choice)]
        has_build = self._builds[choice.framework].uses_cuda or not choice.row.cuda
        return has_build and all(name in self.versions for name in names)

    def has_framework(self, framework: str) -> bool:
        return framework in self._builds
