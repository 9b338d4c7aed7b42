"""Reads the files and folders that describe a stack or a project."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from gpufleet._internal.inputs.text_files import name_of, read_text
from gpufleet_compat.described.text.source import MAX_LOCK_SIZE
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.described.text.structured import EXAMPLE
from gpufleet_compat.questions.projects import typed
from gpufleet_proto.errors import InputError

LIST_PACKAGES = "List a package on each line, as `pip freeze` does."
DESCRIBE_STACK = f"Describe a stack like {EXAMPLE}."
MAX_FILES_TRIED = 20

# The most exact first.
_PROJECT_FILES = (
    *("uv.lock", "poetry.lock", "pixi.lock", "pylock.toml", "pixi.toml"),
    *("environment.yml", "environment.yaml", "pyproject.toml", "requirements.txt"),
    *("Dockerfile", "Containerfile", "pylock.*.toml", "env*.y*ml", "conda*.y*ml"),
    *("requirements*.txt", "requirements.in", "requirements/*.txt"),
    *("Dockerfile.*", "*.Dockerfile", "docker/Dockerfile*", ".devcontainer/Dockerfile"),
)


def read_stack_file(path: str, if_empty: str = DESCRIBE_STACK) -> StackText:
    """Read a file, or a project's folder. Either may be followed by [EXTRA,...]."""
    path, chosen = split_choices(path)
    if path != "-" and os.path.isdir(path):
        return _read_folder(path, chosen)
    if path.endswith((".py", ".ipynb")):
        raise InputError(
            f"{name_of(path)} is a program, not a list of packages. Give its environment or its "
            "project's folder, or start it with `gpufleet run`."
        )
    stack = _read_file(path, chosen)
    if not (stack.keys or stack.lines or stack.gpus or stack.unknown_gpus):
        raise InputError(f"{name_of(path)} is empty, or names no package. {if_empty}")
    return stack


def split_choices(path: str) -> tuple[str, list[str]]:
    match = re.fullmatch(r"(.+)\[([\w\s,.-]+)\]", path)
    if not match or os.path.exists(path):
        return path, []
    return match[1], re.findall(r"[\w.-]+", match[2])


def project_files(folder: str) -> list[str]:
    patterns = (os.path.join(glob.escape(folder), pattern) for pattern in _PROJECT_FILES)
    paths = (os.path.normpath(path) for pattern in patterns for path in sorted(glob.glob(pattern)))
    return list(filter(os.path.isfile, dict.fromkeys(paths)))[:MAX_FILES_TRIED]


def _read_file(path: str, chosen: Sequence[str]) -> StackText:
    from gpufleet_compat.described.text.formats import parse_stack

    text = read_text(path, MAX_LOCK_SIZE)
    stack = parse_stack(text, name_of(path), path, _read_if_there, chosen)
    # What comes through a pipe cannot be edited.
    return stack if path != "-" and os.path.isfile(path) else replace(stack, source=None)


def _read_if_there(path: str) -> str | None:
    # A cloned project may name a pipe or a device, which would never end.
    return read_text(path, MAX_LOCK_SIZE) if os.path.isfile(path) else None


def _read_folder(folder: str, chosen: Sequence[str]) -> StackText:
    """Read the first of a project's files that names a framework, or else that names anything."""
    from gpufleet_compat.described.text.formats import names_framework

    paths = project_files(folder)
    if not paths:
        raise InputError(
            f"{folder} has no pyproject.toml, lock file, environment.yml, requirements.txt or "
            "Dockerfile. Name the file that lists its packages, or give what `pip freeze` prints."
        )
    stacks = []
    for path in paths:
        stacks.append(_read_file(path, chosen))
        if names_framework(stacks[-1].lines):
            stack = stacks[-1]
            break
    else:
        with_packages = (s for s in stacks if s.lines.packages or s.lines.conda_packages)
        stack = next(with_packages, stacks[0])
        if stack.lines.packages == stack.lines.conda_packages == []:
            raise InputError(f"No package is named in {', '.join(paths)}. {LIST_PACKAGES}")
    others = [path for path in paths if stack.source and path not in stack.source.files]
    unused = f", and not from {', '.join(others)}" if others else ""
    stack.assumed.insert(0, f"The project is installed from {stack.name}{unused}.")
    return stack


def read_packages(packages: Sequence[str], paths: Sequence[str]) -> list[StackText]:
    """Read -p and each -r, where only packages may be given."""
    texts = typed(packages)
    texts += [read_stack_file(path, LIST_PACKAGES) for path in paths]
    for text in texts:
        text.only_packages()
    return texts
