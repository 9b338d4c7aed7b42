"""What each installer is told, to carry out a step on packages."""

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment, Site
from gpufleet_proto.verdicts_pb2 import Step

# A program and its arguments.
Words = list[str]


def name_of(requirement: str) -> str:
    """Return the normalised name in one of pip's requirements or conda's specs."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement, maxsplit=1)[0])


def python_of(environment: Environment) -> str:
    return environment.interpreter.path or "python"


def project_of(environment: Environment) -> str:
    """Return the folder of the project whose file governs the environment, or ""."""
    if environment.manager == "pixi":
        return re.split(r"[\\/]\.pixi[\\/]", environment.path)[0]
    if environment.manager in ("uv-project", "poetry"):
        return environment.project or paths.parent(environment.path)
    return ""


def commands(environment: Environment, step: Step, os: str) -> list[Words]:
    """Return the commands for a step. Where a project governs, they edit its file and its lock."""
    manager = environment.manager
    if manager == "pixi" and not step.path:
        return _pixi(environment, step, os)
    if step.conda:
        return [_conda(environment, step, os)]
    # The next `uv run` or `poetry install` would put the locked version back.
    if manager == "uv-project" and step.action != "reinstall":
        return _uv_project(environment, step)
    if manager == "poetry" and step.action != "reinstall":
        return _poetry(environment, step)
    return [_pip(environment, step)]


def _pip(environment: Environment, step: Step) -> Words:
    python, removes = python_of(environment), step.action == "uninstall"
    action = "uninstall" if removes else "install"
    forcing = ["--force-reinstall", "--no-deps"] if step.action == "reinstall" else []
    arguments = [*forcing, *step.packages, *(["--index-url", step.index] if step.index else [])]
    if environment.manager in ("uv", "uv-project"):
        return ["uv", "pip", action, "--python", python, *arguments]
    if removes:
        return [python, "-m", "pip", action, "-y", *arguments]
    if environment.kind == "user-site":
        return [python, "-m", "pip", action, "--user", *arguments]
    # pip would remove a copy in the user's site folder, which other environments share.
    shared = {p.name for site in environment.sites if site.role == Site.USER for p in site.packages}
    alone = [] if shared.isdisjoint(map(name_of, step.packages)) else ["-s"]
    return [python, *alone, "-m", "pip", action, *arguments]


def _index_name(url: str) -> str:
    """Name an index for a project's file, as "pytorch-cu126"."""
    host, *rest = url.partition("://")[2].strip("/").split("/")
    return re.sub(r"[^\w-]", "-", "-".join([*host.split(".")[-2:][:1], *rest[-1:]]))


def _uv_project(environment: Environment, step: Step) -> list[Words]:
    project = ["--project", project_of(environment)]
    if step.action == "uninstall":
        # A sync would also remove whatever else the lock file does not list.
        return [["uv", "remove", *project, "--no-sync", *step.packages], _pip(environment, step)]
    index = ["--index", f"{_index_name(step.index)}={step.index}"] if step.index else []
    return [["uv", "add", *project, *step.packages, *index]]


def _poetry(environment: Environment, step: Step) -> list[Words]:
    poetry = ["poetry", "-C", project_of(environment)]
    if not step.index:
        return [[*poetry, "remove" if step.action == "uninstall" else "add", *step.packages]]
    source = _index_name(step.index)
    return [
        [*poetry, "source", "add", "--priority=explicit", source, step.index],
        [*poetry, "add", "--source", source, *step.packages],
    ]


def _pixi(environment: Environment, step: Step, os: str) -> list[Words]:
    manifest, name = ["--manifest-path", project_of(environment)], paths.name(environment.path)
    which = [] if name == "default" else ["-e", name]
    if step.action == "reinstall":
        return [["pixi", "reinstall", *manifest, *which, *map(name_of, step.packages)]]
    action = "remove" if step.action == "uninstall" else "add"
    what = _specs(step.packages, os) if step.conda else ["--pypi", *step.packages]
    # `pixi add` installs only the default environment.
    installing = [["pixi", "install", *manifest, *which]] if which else []
    return [["pixi", action, *manifest, *what], *installing]


def _conda(environment: Environment, step: Step, os: str) -> Words:
    tool = environment.manager if environment.manager in ("mamba", "micromamba") else "conda"
    prefix = ["-y", "-p", step.path or environment.path]
    if step.action == "uninstall":
        # Without --force, all that depends on them would go too.
        return [tool, "remove", *prefix, "--force", *step.packages]
    # conda-forge's toolkits start at 9.2.
    is_old = any(re.match(r"cudatoolkit=(8|9\.[01])", spec) for spec in step.packages)
    forcing = ["--force-reinstall"] if step.action == "reinstall" else []
    channel = ["-c", "defaults" if is_old else "conda-forge"]
    action = "create" if step.path else "install"
    return [tool, action, *prefix, *channel, *forcing, *_specs(step.packages, os)]


def _specs(specs: Sequence[str], os: str) -> list[str]:
    if os != "windows":
        return list(specs)
    # PowerShell keeps the quotes only round a word with a space, and conda may be a batch file.
    return [re.sub(r"(?<=\w)(?=[<>])", " ", spec, count=1) for spec in specs]
