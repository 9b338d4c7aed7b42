"""Shell commands for one environment. Every part that came from a workstation is quoted."""

import re
import shlex
from collections.abc import Iterable, Sequence

from gpufleet_compat.fixes import quoting
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.versions import dotted, release_tuple
from gpufleet_compat.stack import Stack
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment


def fix(advice: str, *commands: str) -> Fix:
    """Return a Fix, without its commands if any of them could not be quoted safely."""
    return Fix(advice, commands if all(map(quoting.is_safe, commands)) else ())


def line(stack: Stack, words: Iterable[str]) -> str:
    return quoting.line(stack.install.os, words)


def python_of(environment: Environment) -> str:
    return environment.interpreter.path or "python"


def pip_words(environment: Environment, action: str, *arguments: str) -> list[str]:
    python = python_of(environment)
    is_plain = not any(word.startswith("-") for word in arguments)
    # `uv run` would put the locked version back.
    if environment.manager == "uv-project" and is_plain:
        project = paths.parent(environment.path)
        return ["uv", "add" if action == "install" else "remove", "--project", project, *arguments]
    if environment.manager in ("uv", "uv-project"):
        return ["uv", "pip", action, "--python", python, *arguments]
    for_user = ["--user"] if environment.kind == "user-site" else []
    flags = ["-y"] if action == "uninstall" else for_user
    return [python, "-m", "pip", action, *flags, *arguments]


def pip_install(stack: Stack, *arguments: str) -> str:
    return line(stack, pip_words(stack.environment, "install", *arguments))


def pip_install_without_user_site(stack: Stack, requirement: str) -> str:
    if stack.install.os == "linux":
        return f"PYTHONNOUSERSITE=1 {pip_install(stack, requirement)}"
    program, *rest = pip_words(stack.environment, "install", requirement)
    return line(stack, [program, *rest] if program == "uv" else [program, "-s", *rest])


def pip_uninstall(stack: Stack, *names: str) -> str:
    return line(stack, pip_words(stack.environment, "uninstall", *names))


def reinstall(stack: Stack) -> str:
    name, version = stack.framework.reinstalled_as(stack.install), stack.build.version
    pinned = f"{name}=={dotted(release_tuple(version))}" if release_tuple(version) else name
    index = stack.framework.index_arguments(version) if stack.install.os == "windows" else []
    return pip_install(stack, "--force-reinstall", "--no-deps", pinned, *index)


def conda_install(
    environment: Environment, specs: Sequence[str], new_prefix: str = "", *, os: str = "linux"
) -> str:
    if os == "windows":
        # PowerShell keeps the quotes only round a word with a space, and conda may be a batch file.
        specs = [re.sub(r"(?<=\w)(?=[<>])", " ", spec, count=1) for spec in specs]
    if environment.manager == "pixi":
        project = re.split(r"[\\/]\.pixi[\\/]", environment.path)[0]
        return quoting.line(os, ["pixi", "add", "--manifest-path", project, *specs])
    tool = "micromamba" if environment.manager == "micromamba" else "conda"
    action = ["create" if new_prefix else "install", "-y", "-p", new_prefix or environment.path]
    # conda-forge's toolkits start at 9.2.
    is_old = any(re.match(r"cudatoolkit=(8|9\.[01])", spec) for spec in specs)
    return quoting.line(os, [tool, *action, "-c", "defaults" if is_old else "conda-forge", *specs])


def link_into(folder: str, source: str, patterns: Sequence[str]) -> str:
    """Return an `ln` command. The shell expands `patterns`, so they must be our own text."""
    return f"ln -sf {shlex.quote(source)}/{brace_pattern(patterns)} {shlex.quote(folder)}/"


def brace_pattern(patterns: Sequence[str]) -> str:
    return patterns[0] if len(patterns) == 1 else "{" + ",".join(patterns) + "}"


def export_on_activation(
    stack: Stack, name: str, value: str, *, prepend: bool = False
) -> list[str]:
    """Return commands that set a variable, for this environment alone if it can be activated."""
    environment = stack.environment
    if stack.install.os == "windows":
        # Only conda keeps variables for an environment. `setx` would reach all the others too.
        saving = ["conda", "env", "config", "vars", "set", "-p", environment.path]
        return [line(stack, [*saving, f"{name}={value}"])] if environment.manager == "conda" else []
    rest = f"${{{name}:+:${name}}}" if prepend else ""
    statement = shlex.quote(f"export {name}={shlex.quote(value)}{rest}")
    if environment.kind == "conda":
        folder = shlex.quote(f"{environment.path}/etc/conda/activate.d")
        return [f"mkdir -p {folder}", f"echo {statement} >> {folder}/zz_gpufleet.sh"]
    if environment.kind == "venv":
        return [f"echo {statement} >> {shlex.quote(environment.path)}/bin/activate"]
    return [f"echo {statement} >> ~/.bashrc"]
