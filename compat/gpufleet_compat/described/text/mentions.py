"""Finds where a project's files ask for a package, whatever their format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.requirements.merging import merge
from gpufleet_compat.described.requirements.parser import parse_packages
from gpufleet_compat.described.text.formats import parse_stack
from gpufleet_compat.described.text.source import Source, is_lock
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.frameworks import ALIASES
from gpufleet_proto.errors import InputError

MAX_OCCURRENCES = 40

_PROBE = "987.6"
_BOUND = r"[ \t]*[<>=!~]{1,3}[ \t]*[\w.*+!${}-]+"
_BOUNDS = rf"(?:{_BOUND}(?:,?{_BOUND})*| \((?:,?{_BOUND})+\)| \d[\w.*]*)?"
_LOCKED_FROM = ("pixi.toml", "pyproject.toml")


@dataclass(frozen=True)
class Mention:
    path: str
    start: int
    end: int
    # It is the version of a TOML key, as in torch = "^2.1". Otherwise it is a whole requirement.
    is_value: bool
    is_conda: bool = False


class Project:
    """The files that people edit, out of those that were read for a stack. It reads no others."""

    def __init__(self, source: Source) -> None:
        self.files = {path: text for path, text in source.files.items() if not is_lock(text)}
        self.locks = sorted(source.files.keys() - self.files.keys())
        self.path, self._chosen = source.path, source.chosen
        if source.is_lock:
            names = _LOCKED_FROM[not source.text.count("\nenvironments:") :]
            if not (file := source.beside(*names)):
                raise InputError(f"{source.name} is generated, and its project's file is missing.")
            self.path, self.files[file.path] = file.path, source.files[file.path]
        self.lines = self.read(self.files).lines
        self.python = _python_of(self.lines)
        self._mentions: dict[str, list[Mention]] = {}

    def read(self, files: dict[str, str]) -> StackText:
        return parse_stack(files[self.path], self.path, self.path, files.get, self._chosen)

    def mentions(self, name: str) -> list[Mention]:
        """Return each occurrence of the name that the file's reader takes for a requirement."""
        if name not in self._mentions:
            found = list(self._occurrences(name))[:MAX_OCCURRENCES]
            self._mentions[name] = list(filter(None, (self._confirmed(m, name) for m in found)))
        return self._mentions[name]

    def _occurrences(self, name: str) -> Iterator[Mention]:
        spellings = [name, *(alias for alias, meant in ALIASES.items() if meant == name)]
        names = "|".join("[-_.]".join(map(re.escape, each.split("-"))) for each in spellings)
        key = rf"""^[ \t]*"?(?:requires-)?(?:{names})"? *= *(?:\{{.*?\bversion *= *)?["']([^"']*)"""
        inline = rf"(?<![\w./$:-])(?:[\w/-]+::)?(?:{names})(?![\w./:-])(?:\[[\w, -]*\])?{_BOUNDS}"
        for path, text in self.files.items():
            for match in re.finditer(key, text, re.IGNORECASE | re.MULTILINE):
                yield Mention(path, *match.span(1), is_value=True)
            for match in re.finditer(inline, text, re.IGNORECASE):
                yield Mention(path, *match.span(), is_value=False)

    def _confirmed(self, mention: Mention, name: str) -> Mention | None:
        text = self.files[mention.path]
        probe = f"=={_PROBE}" if mention.is_value else f"{name}=={_PROBE}"
        changed = text[: mention.start] + probe + text[mention.end :]
        try:
            lines = self.read(self.files | {mention.path: changed}).lines
            by_conda = parse_packages(lines.conda_packages, "linux", self.python, conda=True)
            by_pip = parse_packages([*lines.packages, *lines.constraints], "linux", self.python)
        except InputError:
            return None
        for spec in (*by_conda, *by_pip):
            if (spec.name, spec.version) == (name, _PROBE):
                is_conda = spec in by_conda
                return Mention(mention.path, mention.start, mention.end, mention.is_value, is_conda)
        return None


def _python_of(lines: PackageLines) -> str | None:
    merged = merge(lines, "linux", None)
    return merged.python or merged.assumed_python
