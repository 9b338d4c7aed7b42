"""The steps that fixes are made of. Rules name what to do; `fix` words it for the environment."""

import re
from collections.abc import Iterator, Sequence

from gpufleet_compat.addon import Addon
from gpufleet_compat.fixes import quoting, shell
from gpufleet_compat.fixes.installers import name_of
from gpufleet_compat.fixes.projects import obstacle_in_project
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.launches import os_of
from gpufleet_compat.model.versions import dotted, release_tuple
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Environment, Package, Site
from gpufleet_proto.verdicts_pb2 import Step


def fix(where: Stack | Addon | Environment, advice: str, *steps: Step) -> Fix:
    """Return a Fix. It has no commands if a step cannot be quoted safely."""
    if isinstance(where, Environment):
        environment, os = where, os_of(where)
    else:
        environment = where.environment
        os = where.install.os if isinstance(where, Stack) else where.os
    if environment.kind == "module":
        return Fix(
            f"{advice} A module provides it, so that is for whoever keeps {environment.path}."
        )
    removed = {name for s in steps if s.conda and s.action == "uninstall" for name in s.packages}
    routed = [part for step in steps for part in _by_installer(environment, step, removed)]
    unique = [step for index, step in enumerate(routed) if step not in routed[:index]]
    if obstacle := obstacle_in_project(environment, unique):
        return Fix(f"{advice} {obstacle}")
    lines = [line for step in unique for line in shell.lines(environment, os, step)]
    commands = dict.fromkeys(lines) if all(map(quoting.is_safe, lines)) else ()
    return Fix(advice, tuple(commands), tuple(unique))


def install(*requirements: str, index: str = "") -> Step:
    """Install PEP 508 requirements. conda does it for a package that it has installed."""
    return Step(action="install", packages=requirements, index=index or None)


def reinstall(*requirements: str, index: str = "") -> Step:
    """Write packages' files anew, and leave their dependencies alone."""
    return Step(action="reinstall", packages=requirements, index=index or None)


def uninstall(*names: str) -> Step:
    return Step(action="uninstall", packages=names)


def conda_install(*specs: str, new_prefix: str = "") -> Step:
    return Step(action="install", packages=specs, conda=True, path=new_prefix or None)


def conda_uninstall(*names: str) -> Step:
    return Step(action="uninstall", packages=names, conda=True)


def set_variable(name: str, value: str) -> Step:
    """Set a variable whenever the environment is activated."""
    return Step(action="set", name=name, value=value)


def prepend(name: str, folders: str) -> Step:
    """Put folders first in a search path whenever the environment is activated."""
    return Step(action="prepend", name=name, value=folders)


def module(*arguments: str) -> Step:
    """Run a `module` command whenever the environment is activated."""
    return Step(action="module", words=arguments)


def link(source: str, path: str) -> Step:
    return Step(action="link", value=source, path=path)


def link_into(folder: str, source: str, patterns: Sequence[str]) -> Step:
    """Link the files under `source` that match. A shell expands `patterns`: give only our text."""
    return Step(action="link", value=source, path=folder, patterns=patterns)


def copy_into(folder: str, source: str, pattern: str) -> Step:
    return Step(action="copy", value=source, path=folder, patterns=[pattern])


def edit(path: str, old: str, new: str) -> Step:
    """Replace text that occurs once in a file. It has no command, so the advice must say it."""
    return Step(action="edit", path=path, name=old, value=new)


def for_admin(*words: str) -> Step:
    """Name a command that needs root. It is printed, and never run."""
    return Step(action="admin", words=words)


def from_pip_arguments(arguments: Sequence[str]) -> Step:
    """Return the step for requirements that may be followed by --index-url and its value."""
    if "--index-url" not in arguments:
        return install(*arguments)
    *requirements, _, index = arguments
    return install(*requirements, index=index)


def reinstall_framework(stack: Stack) -> Step:
    framework, version = stack.framework, stack.build.version
    if by_conda := stack.install.conda_package:
        return Step(
            action="reinstall", packages=[f"{by_conda.name}=={by_conda.version}"], conda=True
        )
    name = framework.reinstalled_as(stack.install)
    pinned = f"{name}=={dotted(release_tuple(version))}" if release_tuple(version) else name
    index = framework.index_arguments(version) if stack.install.os == "windows" else []
    return reinstall(pinned, index=index[-1] if index else "")


def packages_in(site: Site) -> list[Package]:
    return [*site.packages, *(distribution.package for distribution in site.distributions)]


def is_condas(environment: Environment, name: str) -> bool:
    """Return whether conda installed this package, and pip has not replaced it since."""
    versions = {p.version for p in environment.conda_packages if p.name == name}
    records = [p for site in environment.sites for p in packages_in(site) if p.name == name]
    if not records:
        return bool(versions)
    return any(p.version in versions and p.installer not in ("pip", "uv") for p in records)


def _by_installer(environment: Environment, step: Step, removed: set[str]) -> Iterator[Step]:
    """Split off the packages that conda owns, as pip would write over them behind its back."""
    if not step.packages or step.conda or step.index:
        yield step
        return
    # conda knows neither extras nor local versions.
    plain = (text for text in step.packages if not re.search(r"[\[+@;]", text))
    staying = (text for text in plain if name_of(text) not in removed)
    by_conda = [text for text in staying if is_condas(environment, name_of(text))]
    if by_conda:
        yield Step(action=step.action, packages=by_conda, conda=True)
    if rest := [text for text in step.packages if text not in by_conda]:
        yield Step(action=step.action, packages=rest)
