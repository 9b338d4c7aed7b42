"""Puts a fix's steps on a Snapshot, as far as their effect can be told beforehand."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.described.requirements.ranges import versions_in
from gpufleet_compat.fixes import shell
from gpufleet_compat.fixes.installers import name_of
from gpufleet_compat.frameworks import ALIASES
from gpufleet_compat.model import launches
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import allows
from gpufleet_compat.what_if.edits import WhatIf
from gpufleet_proto import paths
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Probe, Site, Snapshot, VariableSource
from gpufleet_proto.fleet_pb2 import Edit
from gpufleet_proto.verdicts_pb2 import Step


def after(snapshot: Snapshot, step: Step) -> Snapshot:
    """Return a Snapshot of one environment as the step would leave it."""
    edited = Snapshot()
    edited.CopyFrom(snapshot)
    (environment,) = edited.environments
    match step.action:
        case "install" | "reinstall" if not step.path:
            return _installed(edited, step)
        case "uninstall":
            _remove(environment, {*map(name_of, step.packages)})
        case "set" | "prepend":
            _set_variable(environment, step)
        case "module":
            for outcome in environment.modules.outcomes:
                if outcome.words == step.words:
                    launch = launches.activated(environment)
                    source = launches.after_module(environment, launch, outcome).sources[-1]
                    environment.variable_sources.append(source)
        case "link" | "copy":
            _add_copies(edited, step)
    return edited


def _own_sites(environment: Environment) -> list[Site]:
    return [site for site in environment.sites if site.role == Site.OWN]


def _installed(snapshot: Snapshot, step: Step) -> Snapshot:
    (environment,) = snapshot.environments
    names = {*map(name_of, step.packages)}
    if step.action == "reinstall":
        sites = _own_sites(environment)
        whole = {b.distribution for s in sites for b in s.builds if b.probe.state == Probe.READ}
        # What was read of a framework that is whole stays truer than the catalogue's row.
        _remove(environment, names - whole)
        replaced = names
    else:
        replaced = names - _already_met(environment, step)
    for site in _own_sites(environment):
        # What the new files need is known only once they are there.
        remove_where(site.distributions, lambda old: old.package.name in replaced)
        for distribution in site.distributions:
            remove_where(
                distribution.missing_imports,
                lambda missing: not names.isdisjoint(map(name_of, missing.unmet_requirements)),
            )
    index = [f"--index-url {step.index}"] if step.index else []
    edit = Edit(environments=[environment.path])
    if step.conda:
        edit.conda_packages.extend(map(_at_newest, step.packages))
    else:
        edit.packages.extend([*index, *step.packages])
    try:
        return WhatIf([edit]).edited(snapshot, is_named=True).snapshot
    except InputError:
        # The catalogue does not know it. The installer may.
        return snapshot


def _at_newest(spec: str) -> str:
    """Return conda's spec with a closed range replaced by its newest version, as conda chooses."""
    name = name_of(spec)
    fitting = versions_in(spec.removeprefix(name)) if ">" in spec and "<" in spec else []
    return f"{name}={fitting[-1]}" if fitting else spec


def _already_met(environment: Environment, step: Step) -> set[str]:
    versions = {
        distribution.package.name: distribution.package.version
        for site in _own_sites(environment)
        for distribution in site.distributions
    }
    return {
        name
        for wanted in parse_requirements(step.packages)
        if (name := name_of(wanted.name)) in versions
        if allows(str(wanted.specifier), versions[name])
    }


def _remove(environment: Environment, names: Collection[str]) -> None:
    remove_where(environment.conda_packages, lambda package: package.name in names)
    gone = {*names, *(ALIASES.get(name, name) for name in names)}
    for site in _own_sites(environment):
        remove_where(site.packages, lambda package: package.name in gone)
        remove_where(site.builds, lambda build: build.distribution in gone)
        remove_where(site.distributions, lambda old: old.package.name in gone)
    for folder in environment.folders:
        if paths.is_under(folder.path, environment.path):
            remove_where(folder.libraries, lambda library: library.package.name in gone)


def _set_variable(environment: Environment, step: Step) -> None:
    before = launches.activated(environment).variables.get(step.name, "")
    value = step.value
    if step.action == "prepend" and before:
        value = before if f"{before}:".startswith(f"{value}:") else f"{value}:{before}"
    if value != before:
        environment.variable_sources.add(
            kind=VariableSource.ACTIVATION,
            origin=shell.activation_script(environment),
            variables={step.name: value},
        )


def _add_copies(snapshot: Snapshot, step: Step) -> None:
    """Put the libraries that a step links or copies into their new folder."""
    (environment,) = snapshot.environments
    globs = [paths.key(paths.join(step.value, pattern)) for pattern in step.patterns]
    sources = [
        library
        for folder in (*environment.folders, *snapshot.system.folders)
        for library in folder.libraries
        if any(fnmatchcase(paths.key(library.path), glob) for glob in globs)
        or library.path == step.value
    ]
    where = step.path if step.patterns else paths.parent(step.path)
    same = (f for f in environment.folders if paths.key(f.path) == paths.key(where))
    target = next(same, None) or environment.folders.add(path=where, probe=READ)
    for source in sources:
        name = source.name if step.patterns else paths.name(step.path)
        copy = target.libraries.add()
        copy.CopyFrom(source)
        copy.name, copy.path = name, paths.join(where, name)
        # $ORIGIN is the new folder.
        for folders in (copy.rpath, copy.runpath):
            folders[:] = [where if f == paths.parent(source.path) else f for f in folders]
