"""The files that describe a stack: JSON, a requirements file, or conda's environment.yml."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import click

from gpufleet_cli.text_files import name_of, read_text
from gpufleet_compat.described.lines import listed, requirement_lines
from gpufleet_proto.errors import InputError
from gpufleet_proto.text import printable

MAX_INCLUDED_FILES = 20

_EXAMPLE = '{"gpu": "RTX 3060", "packages": ["tensorflow==2.15.1"]}'
_PIP = "List a package on each line, as `pip freeze` does."
_COMMENT = re.compile(r"^[ \t]*(?://|#).*", re.MULTILINE)
_TRAILING_COMMA = re.compile(r",(?=\s*[]}])")


@dataclass
class StackFile:
    keys: dict[str, Any] = field(default_factory=dict)
    pip: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)


def read_stack_file(path: str, if_empty: str = f"Describe a stack like {_EXAMPLE}.") -> StackFile:
    """Which kind it is shows in its content, not in its name."""
    text = _unwrapped(read_text(path))
    if not text:
        raise InputError(f"{name_of(path)} is empty. {if_empty}")
    if re.search(r"^\[\[?[A-Za-z][\w.-]*\]\]?$", text, re.MULTILINE):
        raise InputError(
            f"{name_of(path)} is a project's TOML file, which does not say what is installed. "
            "Give what `pip freeze` or `uv export` prints."
        )
    as_json = _COMMENT.sub("", text)
    if as_json.lstrip().startswith(("{", "[")):
        return StackFile(keys=_json(as_json, path))
    if re.search(r"^[A-Za-z_-]+ *:(\s|$)", text, re.MULTILINE):
        return _yaml(text, path)
    return StackFile(pip=_with_included(requirement_lines(text), path, [path]))


def pip_lines(packages: Sequence[str], requirement_files: Sequence[str]) -> list[str]:
    lines = [line for one in packages for line in listed("packages", one)]
    for path in requirement_files:
        file = read_stack_file(path, _PIP)
        lines += file.pip
        if file.conda and file.pip:
            note = f"Note: of {name_of(path)}, only pip's packages are judged, and not conda's."
            click.echo(printable(note), err=True)
    if (packages or requirement_files) and not lines:
        raise InputError(
            "No package of pip's is named there. Give some, such as -p tensorflow==2.18.1."
        )
    return lines


def _unwrapped(text: str) -> str:
    """Without the code fence and the no-break spaces that come with text copied from a page."""
    return re.sub(r"(?m)^```\w*$", "", text.replace("\xa0", " ")).strip()


def _json(text: str, path: str) -> dict[str, Any]:
    try:
        # As a number, 12.10 would become 12.1.
        content = json.loads(_TRAILING_COMMA.sub("", text), parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name_of(path)} is not valid JSON: {error}. Write it like {_EXAMPLE}."
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{name_of(path)} must hold one object, like {_EXAMPLE}.")
    return content


def _yaml(text: str, path: str) -> StackFile:
    import yaml

    try:
        # This loader builds only strings, lists and maps.
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"{name_of(path)} is not valid YAML: {' '.join(str(error).split())}"
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{name_of(path)} is neither a stack nor an environment.yml.")
    content = {key.lower(): value for key, value in content.items()}
    if "dependencies" not in content:
        return StackFile(keys=content)
    found = StackFile()
    for item in _items(content["dependencies"], path):
        if isinstance(item, str):
            found.conda.append(item)
        else:
            pip = _items(item.get("pip") if isinstance(item, dict) else None, path)
            found.pip += _with_included(
                [line for line in pip if isinstance(line, str)], path, [path]
            )
    return found


def _items(value: object, path: str) -> list[Any]:
    if value != "" and not isinstance(value, list):
        raise InputError(
            f"In {name_of(path)}, 'dependencies' and 'pip' must be lists, "
            "with a '- ' before each package."
        )
    return list(value)


def _with_included(lines: list[str], path: str, visited: list[str]) -> list[str]:
    expanded = []
    for line in lines:
        included = re.fullmatch(r"(?:-r\s*|--requirement[=\s]+)(?:file:)?(.+)", line)
        other = (
            os.path.normpath(os.path.join(os.path.dirname(path), included[1])) if included else ""
        )
        if not included:
            expanded.append(line)
        elif other not in visited:
            if len(visited) > MAX_INCLUDED_FILES:
                raise InputError(
                    f"{name_of(visited[0])} includes more than {MAX_INCLUDED_FILES} files. "
                    "Join them."
                )
            visited.append(other)
            expanded += _with_included(requirement_lines(read_text(other)), other, visited)
    return expanded
