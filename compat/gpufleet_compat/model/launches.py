"""The ways in which an environment gets started, each with its variables and import order."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import (
    Build,
    Environment,
    ModuleOutcome,
    Package,
    Site,
    VariableSource,
)
from gpufleet_proto.variables import SEARCH_PATHS, folders_in


@dataclass
class Launch:
    sources: list[VariableSource]
    variables: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for source in self.sources:
            self.variables.update(source.variables)
            for name in source.unset:
                self.variables.pop(name, None)

    @property
    def doubts(self) -> list[str]:
        return [doubt for source in self.sources for doubt in source.doubts]

    def last_to_set(self, variable: str) -> str:
        setters = (s.origin for s in reversed(self.sources) if variable in s.variables)
        return next(setters, "the environment")

    def origin_of(self, variable: str, entry: str) -> str:
        """Return the origin of the first source that put `entry` into a variable."""

        def holds(value: str) -> bool:
            if paths.is_windows(entry):
                return paths.key(entry) in map(paths.key, folders_in(value, "windows"))
            return entry in value.split(":")

        setters = (s for s in self.sources if holds(s.variables.get(variable, "\0")))
        return next((source.origin for source in setters), "the environment")


def _of_kind(environment: Environment, *kinds: VariableSource.Kind) -> list[VariableSource]:
    return [source for source in environment.variable_sources if source.kind in kinds]


def activated(environment: Environment) -> Launch:
    return Launch(_of_kind(environment, VariableSource.LOGIN, VariableSource.ACTIVATION))


def folders_of_other_modules(environment: Environment) -> list[str]:
    """Return the folders that only modules which activation does not load lead to."""

    def named(variables: Mapping[str, str], *names: str) -> set[str]:
        return {folder for name in names for folder in folders_in(variables.get(name, ""))}

    modules, own = environment.modules, activated(environment).variables
    names = "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"
    settings = [modules.variables, *(outcome.difference.variables for outcome in modules.outcomes)]
    # A package may look beside an nvcc on PATH.
    reached = named(own, *names) | set(map(paths.parent, named(own, "PATH"))) - {"/", ""}
    return [
        folder
        for folder in set().union(*(named(variables, *names) for variables in settings))
        if not any(paths.is_under(folder, root) for root in reached)
    ]


def after_module(environment: Environment, launch: Launch, outcome: ModuleOutcome) -> Launch:
    """Return the launch after a `module` command, even if others came since it was worked out."""
    source = VariableSource()
    source.CopyFrom(outcome.difference)
    for name in filter(source.variables.__contains__, SEARCH_PATHS):
        sides = environment.modules.variables, launch.variables, source.variables
        then, now, new = ([e for e in side.get(name, "").split(":") if e] for side in sides)
        since = [entry for entry in now if entry not in then and entry not in new]
        kept = [entry for entry in new if entry in now or entry not in then]
        source.variables[name] = ":".join([*since, *kept])
    return Launch([*launch.sources, source])


def job_launches(environment: Environment) -> list[Launch]:
    return [Launch([source]) for source in _of_kind(environment, VariableSource.PROCESS)]


def only_jobs_expired(before: Environment, after: Environment) -> bool:
    """Return True if the agent has forgotten a past job, and the environment is as it was."""
    then, now = ([job.variables for job in job_launches(side)] for side in (before, after))
    if all(job in now for job in then):
        return False
    # The folders and files that only those jobs named have gone with them.
    return (
        activated(before) == activated(after)
        and (before.last_changed, before.interpreter) == (after.last_changed, after.interpreter)
        and all(site in before.sites for site in after.sites)
        and all(folder in before.folders for folder in after.folders)
    )


def jupyter_launches(environment: Environment) -> list[Launch]:
    login = _of_kind(environment, VariableSource.LOGIN)
    return [
        Launch([*(activated(environment).sources if kernel.activates else login), kernel])
        for kernel in _of_kind(environment, VariableSource.JUPYTER_KERNEL)
    ]


class Imports:
    """Python's import order: PYTHONPATH, then the user's site folder, then the environment's."""

    def __init__(self, environment: Environment, launch: Launch) -> None:
        variables = launch.variables
        by_path = {paths.key(site.path): site for site in environment.sites}
        on_path = map(paths.key, folders_in(variables.get("PYTHONPATH", ""), os_of(environment)))
        self.sites = [by_path[path] for path in on_path if path in by_path]
        if not variables.get("PYTHONNOUSERSITE"):
            base = variables.get("PYTHONUSERBASE", "")
            users = _with_role(environment.sites, Site.USER)
            self.sites += [site for site in users if _is_under_user_base(site.path, base)]
        self.sites += _with_role(environment.sites, Site.OWN)
        self.sites += _with_role(environment.sites, Site.ADDED)
        for prefix in folders_in(variables.get("EBPYTHONPREFIXES", "")):
            added = _with_role(environment.sites, Site.PYTHONPATH)
            below = (
                site for site in added if paths.is_under(site.path, f"{prefix.rstrip('/')}/lib")
            )
            self.sites += [site for site in below if site not in self.sites]
        self.sites += _with_role(environment.sites, Site.BASE)

    def builds(self) -> list[Build]:
        first: dict[str, Build] = {}
        for site in self.sites:
            for build in site.builds:
                first.setdefault(build.framework, build)
        return list(first.values())

    def package(self, name: str) -> Package | None:
        copies = self._copies.get(name)
        return copies[0][1] if copies else None

    def copies(self, name: str) -> list[tuple[Site, Package]]:
        """Return every importable copy of a package, starting with the one that Python imports."""
        return self._copies.get(name, [])

    @cached_property
    def _copies(self) -> dict[str, list[tuple[Site, Package]]]:
        copies: dict[str, list[tuple[Site, Package]]] = {}
        for site in self.sites:
            for package in site.packages[::-1]:
                if not package.files_missing:
                    copies.setdefault(package.name, []).append((site, package))
        return copies


def os_of(environment: Environment) -> str:
    return "windows" if paths.is_windows(environment.path) else "linux"


def _is_under_user_base(site: str, base: str) -> bool:
    if not paths.is_windows(site):
        return paths.is_under(site, f"{base.rstrip('/')}/lib") if base else "/.local/lib/" in site
    key = paths.key(site)
    by_default = "/appdata/roaming/python/" in key or "/localcache/local-packages/" in key
    return paths.is_under(site, base) if base else by_default


def _with_role(sites: Iterable[Site], role: Site.Role) -> list[Site]:
    return [site for site in sites if site.role == role]
