"""What an environment has already, and so which requirements pip or conda would leave alone."""

from collections.abc import Mapping

from gpufleet_compat.catalogue.resolved_build import ResolvedBuild
from gpufleet_compat.described.builds.declared import has_suitable_version
from gpufleet_compat.described.facts import synthetic
from gpufleet_compat.frameworks import ALIASES, FRAMEWORKS, framework_of
from gpufleet_compat.model import launches
from gpufleet_compat.model.package_spec import PackageSpec, conda_cuda_version
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import allows, intersect_ranges, prefix_matches
from gpufleet_proto.facts_pb2 import Environment


class Installed:
    def __init__(self, environment: Environment) -> None:
        imports = launches.Imports(environment, launches.activated(environment))
        self._builds = {build.framework: build for build in imports.builds()}
        self._os = launches.os_of(environment)
        self._declared = [
            required
            for site in imports.sites
            for package in site.packages
            for required in parse_requirements(package.requires)
            if not required.marker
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

    def meets(self, spec: PackageSpec, others: Mapping[str, PackageSpec]) -> bool:
        """Return whether a version that meets `spec` is installed. Its extras may not be."""
        if spec.kind != "release":
            return False
        if spec.conda_build is None:
            version = self.versions.get(spec.name)
            if version == "" and spec.bounds:
                return self._could_be_in_range(spec)
            return version is not None and allows(spec.specifier, version)
        package = self._by_conda.get(spec.name)
        if not package or not allows(spec.specifier, package.version):
            return False
        if build := self._builds.get(framework_of(spec.name) or ""):
            cuda = conda_cuda_version(others)
            if build.uses_cuda and FRAMEWORKS[build.framework].conda_cpu_package in others:
                return False
            if cuda and not (build.uses_cuda and prefix_matches(build.cuda_version, cuda)):
                return False
        return all(part in package.build for part in spec.conda_build.split("*"))

    def _could_be_in_range(self, spec: PackageSpec) -> bool:
        """Return whether a package of unknown version, assumed to work here, could meet `spec`."""
        declared = (str(req.specifier) for req in self._declared if req.name == spec.name)
        builds = [(build.framework, build.version) for build in self._builds.values()]
        return has_suitable_version(
            spec.name, intersect_ranges(spec.bounds, *declared), builds, self._os
        )

    def has_extras_of(self, resolved: ResolvedBuild) -> bool:
        """Return whether the plugin and the NVIDIA wheels of a build are installed."""
        if not resolved.row:
            return False
        names = [resolved.row.distribution, *synthetic.nvidia_wheels(resolved)]
        has_build = self._builds[resolved.framework].uses_cuda or not resolved.row.cuda
        return has_build and all(name in self.versions for name in names)

    def has_framework(self, framework: str) -> bool:
        return framework in self._builds
