"""Reads text that lists packages or describes a stack: a file, or text pasted in the page."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpufleet_compat.described.text.lines import package_items, requirement_lines, split_items
from gpufleet_compat.described.text.structured import json_object, yaml_mapping
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit, FindRequest

MAX_INCLUDED_FILES = 20

_COMMENT = re.compile(r"^[ \t]*(?://|#).*", re.MULTILINE)
_INCLUDE = re.compile(r"(-[rc]|--requirement|--constraint)[=\s]*(?:file:)?(\S.*)")
# conda's build is judged by its version and build string, wherever it comes from or goes.
_CONDA_LABELS = ("name", "prefix", "channels")


@dataclass
class PackageLines:
    """Requirements as they were written, one to a line. The fields are named as in the RPCs."""

    packages: list[str] = field(default_factory=list)
    conda_packages: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, request: Edit | FindRequest) -> "PackageLines":
        return cls([*request.packages], [*request.conda_packages], [*request.constraints])

    def __bool__(self) -> bool:
        return bool(self.packages or self.conda_packages or self.constraints)

    def __add__(self, other: "PackageLines") -> "PackageLines":
        return PackageLines(
            self.packages + other.packages,
            self.conda_packages + other.conda_packages,
            self.constraints + other.constraints,
        )


@dataclass
class StackText:
    """A parsed text: its packages, and its other keys, such as gpu."""

    name: str
    lines: PackageLines
    keys: dict[str, Any] = field(default_factory=dict)

    def only_packages(self) -> PackageLines:
        for key in self.keys:
            raise InputError(
                f"{self.name} gives '{key[:80]}', and only packages are read here. Take it out."
            )
        return self.lines


def parse_text(text: str, name: str = "The text") -> PackageLines:
    """Return the packages of pasted text, which may not include other files."""
    return parse_stack(text, name).only_packages()


def parse_stack(
    text: str, name: str, path: str = "", read_file: Callable[[str], str] | None = None
) -> StackText:
    """Read a stack, an environment.yml or a list of packages, telling them apart by content.

    `read_file` reads the files that -r and -c lines name, which are relative to `path`.
    """
    text = _unwrapped(text)
    if re.search(r"^\[\[?[A-Za-z][\w.-]*\]\]?\s*$", text, re.MULTILINE):
        raise InputError(
            f"{name} is a TOML or INI file, which does not say what is installed. "
            "Give what `pip freeze` or `uv export` prints."
        )
    stack = StackText(name, PackageLines())
    as_json = _COMMENT.sub("", text)
    if as_json.lstrip().startswith(("{", "[")):
        stack.keys = json_object(as_json, name)
    elif re.search(r"^[A-Za-z_-]+ *:(\s|$)", text, re.MULTILINE):
        stack.keys = yaml_mapping(text, name)
    else:
        _Includes(stack, read_file).add(requirement_lines(text), path)
        return stack
    packages = stack.keys.pop("packages", None)
    pip = [] if packages is None else split_items("packages", packages)
    if "dependencies" in stack.keys:
        pip += _take_conda_environment(stack)
    _Includes(stack, read_file).add(requirement_lines("\n".join(pip)), path)
    return stack


def _unwrapped(text: str) -> str:
    """Remove the code fence and the no-break spaces that come with text copied from a page."""
    text = re.sub(r"\r\n?", "\n", text.replace("\xa0", " "))
    return re.sub(r"(?m)^```\w*$", "", text).strip()


def _take_conda_environment(stack: StackText) -> list[str]:
    """Move an environment.yml's own keys into conda's lines, and return pip's."""
    malformed = InputError(
        f"In {stack.name}, 'dependencies' and 'pip' must be lists, with a '- ' before each package."
    )

    def items(value: object) -> list[Any]:
        if value != "" and not isinstance(value, list):
            raise malformed
        return list(value)

    pip = []
    for item in items(stack.keys.pop("dependencies")):
        if isinstance(item, str):
            stack.lines.conda_packages += filter(None, split_items("dependencies", [item]))
        elif isinstance(item, dict) and item.keys() == {"pip"}:
            pip += split_items("pip", items(item["pip"]))
        else:
            raise malformed
    for key in _CONDA_LABELS:
        stack.keys.pop(key, None)
    if stack.keys.pop("variables", None):
        stack.lines.conda_packages.append("variables:")
    return pip


@dataclass
class _Includes:
    """Adds pip's lines to a stack, following -r and -c."""

    stack: StackText
    read_file: Callable[[str], str] | None
    visited: set[tuple[str, bool]] = field(default_factory=set)

    def add(self, lines: list[str], path: str, *, is_constraint: bool = False) -> None:
        self.visited.add((os.path.normpath(path), is_constraint))
        added = self.stack.lines.constraints if is_constraint else self.stack.lines.packages
        for line in lines:
            if included := _INCLUDE.fullmatch(line):
                other = os.path.join(os.path.dirname(path), included[2].strip("'\""))
                # As in pip, the flag alone decides: -r within a constraints file installs.
                self._include(line, os.path.normpath(other), included[1].lstrip("-")[0] == "c")
            else:
                added += package_items(line)

    def _include(self, line: str, path: str, is_constraint: bool) -> None:
        if not self.read_file:
            raise InputError(f"'{line[:80]}' names a file. Give that file's lines in its place.")
        if (path, is_constraint) in self.visited:
            return
        if len(self.visited) > MAX_INCLUDED_FILES:
            raise InputError(
                f"{self.stack.name} includes more than {MAX_INCLUDED_FILES} files. Join them."
            )
        lines = requirement_lines(_unwrapped(self.read_file(path)))
        self.add(lines, path, is_constraint=is_constraint)
