"""Reads requirements files, and the lists of packages that pip, uv and conda print."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.text.lines import package_items, requirement_lines
from gpufleet_compat.described.text.pyproject import local_project
from gpufleet_compat.described.text.source import Source
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.described.text.structured import EXAMPLE
from gpufleet_proto.errors import InputError

_INCLUDE = re.compile(r"(-[rc]|--requirement|--constraint)[=\s]*(?:file:)?(\S.*)")
_LOCAL = re.compile(r"(?:(?:-e|--editable)[=\s]*)?(\.[\w./-]*)(?:\[([\w\s,.-]*)\])?")
# What installers print around a list, and the command that was copied with it.
_NOISE = re.compile(
    r"^[ \t]*(?:(?:WARNING|DEPRECATION|[Ww]arning|Note): |\[notice\]|You should consider upgrading"
    r"|You are using pip version|Using Python \d|List of packages in environment"
    r"|(?:.{0,200}[$>%!#] ?)?(?:uv |\S{0,80}python[\d.]* -m )?"
    r"(?:pip3?|conda|mamba|micromamba) (?:list|freeze)\b"
    r"|(?:\(\S{1,80}\) )?(?:\S{1,80}@\S{1,200}[$#]|(?:PS )?[A-Z]:\\.{0,200}>|\$)[ \t]*$).*",
    re.MULTILINE,
)
_PIP_TABLE = re.compile(r"^[ \t]*Package[ \t]+Version\b(?![ \t]+Build[ \t]+Size).*", re.MULTILINE)
_CONDA_TABLE = re.compile(r"^[# \t]*Name[ \t]+Version[ \t]+Build\b", re.MULTILINE)


def read_list(source: Source) -> StackText:
    text = _NOISE.sub("", source.text)
    is_table = bool(_PIP_TABLE.search(text) or _CONDA_TABLE.search(text))
    if heading := _PIP_TABLE.search(text):
        # The later columns hold a location, an installer or a newer release.
        rows = re.sub(r"(?m)^[ \t]*(\S+)[ \t]+(\d\S*).*", r"\1 \2", text[heading.end() :])
        text = text[: heading.start()] + rows
    return StackText(source.name, pip_lines(requirement_lines(text), source), is_report=is_table)


def read_json_list(rows: list[Any], source: Source) -> StackText:
    """Read `pip list --format json` or `conda list --json`."""
    stack = StackText(source.name, is_report=True)
    for row in rows:
        if not (isinstance(row, dict) and all(_is_word(row.get(k)) for k in ("name", "version"))):
            raise InputError(
                f"{source.name} must hold one object, like {EXAMPLE}, "
                "or what `pip list --format json` prints."
            )
        build = row.get("build_string") or ""
        line = f"{row['name']} {row['version']} {build}"
        stack.lines.packages.append(line.strip())
    return stack


def _is_word(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[\w.+!-]+", value))


def pip_lines(lines: list[str], source: Source) -> PackageLines:
    """Return pip's lines, following -r, -c and the project's own folder."""
    includes = _Includes()
    includes.add(lines, source)
    return includes.lines


@dataclass
class _Includes:
    lines: PackageLines = field(default_factory=PackageLines)
    visited: set[tuple[str, bool]] = field(default_factory=set)

    def add(self, lines: list[str], source: Source, *, is_constraint: bool = False) -> None:
        self.visited.add((os.path.normpath(source.path), is_constraint))
        for line in lines:
            local = _LOCAL.fullmatch(line)
            if included := _INCLUDE.fullmatch(line):
                # As in pip, the flag alone decides: -r within a constraints file installs.
                is_limit = included[1].lstrip("-")[0] == "c"
                self._include(line, included[2].strip("'\""), source, is_limit)
            elif local and (project := local_project(source, local[1], local[2] or "")) is not None:
                self.lines += project
            elif is_constraint:
                self.lines.constraints += package_items(line)
            else:
                self.lines.packages += package_items(line)

    def _include(self, line: str, name: str, source: Source, is_constraint: bool) -> None:
        if "://" in name:
            self.lines.add_unread(line)
        elif not source.read_file:
            raise InputError(f"'{line[:80]}' names a file. Give that file's lines in its place.")
        elif not (other := source.beside(name)):
            raise InputError(f"Cannot read {name[:200]}, which {source.name} includes. Check it.")
        elif (other.path, is_constraint) not in self.visited:
            self.add(requirement_lines(other.text), other, is_constraint=is_constraint)
