"""Finds and runs an environment's installers, with no shell."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpufleet_compat.fixes import installers
from gpufleet_compat.fixes.installers import Words, name_of, project_of, python_of
from gpufleet_compat.model.launches import os_of
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.verdicts_pb2 import Step

_CONDAS = ("conda", "mamba", "micromamba")
_PROJECT_FILES = ("pyproject.toml", "uv.lock", "poetry.lock", "pixi.toml", "pixi.lock")
# Each would make an installer change another place, or only a part of what it should.
_MISLEADING = re.compile(
    r"GPUFLEET_.*|GRPC_.*|PYTHON(PATH|HOME)|PIP_(USER|TARGET|PREFIX|ROOT|PYTHON)"
    r"|(UV|PIXI)_(FROZEN|LOCKED|NO_SYNC|NO_INSTALL|PROJECT_MANIFEST)"
)
_PATIENCE_SECONDS = 10


class StepError(Exception):
    """A step, or the installer's trial of it, failed."""


def project_files(environment: Environment) -> list[str]:
    project = project_of(environment)
    return [os.path.realpath(Path(project, name)) for name in _PROJECT_FILES] if project else []


def with_available_installer(environment: Environment) -> Environment:
    """Return the environment, with an equivalent of its manager if that is not on this machine."""
    manager = environment.manager
    if manager in _CONDAS:
        manager = next((name for name in (manager, *_CONDAS) if _find(name, environment)), manager)
    elif manager == "pip" and not _has_pip(environment) and _find("uv", environment):
        manager = "uv"
    return _managed_by(environment, manager)


def commands(environment: Environment, step: Step) -> list[Words]:
    """Return the commands for a step on packages."""
    if step.action != "uninstall" or environment.manager not in ("uv-project", "poetry"):
        return installers.commands(environment, step, os_of(environment))
    # A project's installer refuses to remove what the project's file does not name.
    text = Path(project_of(environment), "pyproject.toml").read_text("utf-8", "replace")
    named = set(map(name_of, re.findall(r"(?m)(?:^|[\"'])\s*(\w[\w.-]*)", text)))
    alone = _managed_by(environment, "uv" if environment.manager == "uv-project" else "pip")
    return [
        words
        for name in step.packages
        for words in installers.commands(
            environment if name_of(name) in named else alone,
            Step(action="uninstall", packages=[name]),
            os_of(environment),
        )
    ]


def trial_of(words: Words) -> Words | None:
    """Return the command that resolves as `words` would, and installs nothing, if there is one.

    For a project it writes the project's file and lock, which the caller must put back.
    """
    match words:
        case ["uv", "add", *_]:
            return [*words, "--no-sync"]
        case ["uv", "remove", *_] | ["poetry", _, _, "source", *_]:
            return words
        case ["poetry", *_]:
            return [*words, "--lock"]
        case ["pixi", "add" | "remove", *_]:
            return [*words, "--no-install"]
        case ["pixi", *_]:
            return None
    return [*words, "--dry-run"] if {"install", "create"} & {*words[:5]} else None


def locate(words: Words, environment: Environment) -> Words:
    """Return the command with its program's path. Raises InputError if there is none."""
    program, *arguments = words
    if program == python_of(environment):
        if "pip" in arguments[:3] and not _has_pip(environment):
            raise InputError(
                f"{environment.path} has no pip, and this fix needs it. Install pip there, "
                "and run this again."
            )
        return words
    if not (found := _find(program, environment)):
        raise InputError(
            f"This fix needs {program}, which is not on PATH. Put it there, and run this again."
        )
    return [found, *arguments]


def resolve(words: Words, environment: Environment) -> None:
    """Run a trial quietly. Raises StepError with the installer's own words if it fails."""
    status, output = _run(words, environment, subprocess.PIPE)
    # pip has had trials since 22.2.
    if status and "no such option: --dry-run" not in output:
        raise StepError("\n".join(output.strip().splitlines()[-25:]))


def run(words: Words, environment: Environment) -> None:
    """Run a command, with its progress on standard error."""
    if status := _run(words, environment, sys.stderr.fileno())[0]:
        raise StepError(f"The installer exited with {status}.")


def _run(words: Words, environment: Environment, output: int) -> tuple[int, str]:
    process = subprocess.Popen(
        locate(words, environment),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        # So that no file in the caller's folder is imported, or read as settings.
        cwd=environment.path,
        env=_variables(words, environment),
    )
    try:
        text = process.communicate()[0] or b""
    except BaseException:
        # It must have stopped before anyone looks at what it left.
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_PATIENCE_SECONDS)
        process.kill()
        process.wait()
        raise
    return process.returncode, text.decode("utf-8", "replace")


def _variables(words: Sequence[str], environment: Environment) -> dict[str, str]:
    variables = {k: v for k, v in os.environ.items() if not _MISLEADING.fullmatch(k)}
    if environment.kind == "venv":
        # Poetry changes the active environment. uv would make a new one for another Python.
        variables |= dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), environment.path)
        variables["UV_PYTHON"] = python_of(environment)
    if words[0] == python_of(environment) and environment.kind != "user-site":
        # pip would remove the user's own copy of a dependency, outside the environment.
        variables["PYTHONNOUSERSITE"] = "1"
    return variables


def _managed_by(environment: Environment, manager: str) -> Environment:
    copy = Environment.FromString(environment.SerializeToString())
    copy.manager = manager
    return copy


def _has_pip(environment: Environment) -> bool:
    return any(Path(site.path, "pip").is_dir() for site in environment.sites)


def _find(name: str, environment: Environment) -> str | None:
    """Find a program. Not in the current folder, and no batch file, which cmd would parse."""
    prefix, home = Path(environment.path), Path.home()
    stated = (os.environ.get(variable) for variable in ("CONDA_EXE", "MAMBA_EXE"))
    # conda is often a shell function, and lies in the installation that holds the environment.
    bases = [prefix.parent.parent if prefix.parent.name == "envs" else prefix] * (name in _CONDAS)
    folders = [
        *map(Path, os.get_exec_path()),
        *(Path(program).parent for program in stated if program),
        *(base / below for base in bases for below in ("bin", "Scripts")),
        *(home / below / "bin" for below in (".local", ".pixi", ".cargo")),
    ]
    file = f"{name}.exe" if sys.platform == "win32" else name
    candidates = (folder / file for folder in folders if folder.is_absolute())
    return next((str(p) for p in candidates if p.is_file() and os.access(p, os.X_OK)), None)
