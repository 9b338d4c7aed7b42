"""Tells a text's format from its content, and reads it. Every command and page starts here."""

import os
import re
from collections.abc import Iterable
from typing import Any

from packaging.utils import canonicalize_name

from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.requirements.parser import parse_packages
from gpufleet_compat.described.text import locks, pixi
from gpufleet_compat.described.text.dockerfile import is_dockerfile, read_dockerfile
from gpufleet_compat.described.text.pip_lists import read_json_list, read_list
from gpufleet_compat.described.text.pyproject import read_pyproject
from gpufleet_compat.described.text.reports import is_report, read_report
from gpufleet_compat.described.text.source import ReadFile, Source, unwrapped
from gpufleet_compat.described.text.stack_keys import read_keys
from gpufleet_compat.described.text.stack_text import StackText
from gpufleet_compat.described.text.structured import (
    MAX_LOCK_VALUES,
    json_value,
    normalised_key,
    yaml_mapping,
)
from gpufleet_compat.described.text.toml_text import MAX_KEYS, MAX_LOCK_KEYS, toml_table
from gpufleet_compat.frameworks import FRAMEWORKS, framework_of
from gpufleet_proto.errors import InputError

MAX_CHOICES_TRIED = 20

_FRAMEWORK = re.compile("|".join(FRAMEWORKS), re.IGNORECASE)
_COMMENT = re.compile(r"^[ \t]*(?://|#).*", re.MULTILINE)
_TOML = re.compile(
    r"""^[ \t]*(?:\[\[?[A-Za-z][\w.-]*\]\]?[ \t]*(?:#.*)?$|[\w-]+ *= *["'[])""", re.MULTILINE
)
_YAML = re.compile(r"^(?!WARNING|DEPRECATION|[Ww]arning|Note)[A-Za-z_-]+ *:(\s|$)", re.MULTILINE)
_JSON = re.compile(r"\s*(?:\{|\[(?!notice\]|[\w.-]+@))")
_AFTER_JSON = re.compile(r"(?m)^(?:\[notice\]|WARNING: |You should consider|Using Python \d).*")


def parse_text(text: str, name: str = "The text") -> PackageLines:
    """Return the packages of pasted text, which may not include other files."""
    return parse_stack(text, name).only_packages()


def parse_stack(
    text: str,
    name: str = "The text",
    path: str = "",
    read_file: ReadFile | None = None,
    chosen: Iterable[str] = (),
) -> StackText:
    """Read a stack, a project's file, a list of packages or a report.

    Only `read_file` reaches the files that the text names, which are relative to `path`. `chosen`
    names extras, dependency groups, a pixi environment or a Dockerfile's stage.
    """
    path = path and os.path.normpath(path)
    source = Source(unwrapped(text), name, path, read_file, files={path: text})
    source = source.choosing(*map(canonicalize_name, chosen))
    stack = _read(source)
    choices: dict[str, str] = {canonicalize_name(choice): choice for choice in stack.choices}
    if missing := source.chosen - choices.keys():
        known = f"It has: {', '.join(choices.values())[:400]}." if choices else "It has none."
        raise InputError(f"{name} has no extra, group or stage '{min(missing)[:80]}'. {known}")
    try:
        has_framework = names_framework(stack.lines)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not (source.chosen or has_framework) and _FRAMEWORK.search(text):
        # Projects often leave the choice between CUDA and the CPU to an extra.
        by_promise = sorted(choices, key=lambda c: (not re.search(r"gpu|cuda|cu\d", c), "cpu" in c))
        for choice in by_promise[:MAX_CHOICES_TRIED]:
            if names_framework((other := _read(source.choosing(choice))).lines):
                stack, source = other, source.choosing(choice)
                stack.assumed.append(f"[{choice}] is installed, as the rest names no framework.")
                break
    if others := sorted(choices.keys() - source.chosen - {"default", "dev"}):
        listed = ", ".join(others[:MAX_CHOICES_TRIED])
        example = f", as in '{path}[{others[0]}]'" if path and path != "-" else ""
        stack.assumed.append(f"Not chosen: {listed}. Name one in brackets{example}.")
    stack.source = source
    return stack


def names_framework(lines: PackageLines) -> bool:
    specs = parse_packages(lines.packages, "linux", None)
    specs += parse_packages(lines.conda_packages, "linux", None, conda=True)
    return any(framework_of(spec.name) for spec in specs)


def _read(source: Source) -> StackText:
    try:
        stack = _read_by_format(source)
        if not all(isinstance(item, str) for item in (*stack.lines.all(), *stack.choices)):
            raise TypeError
    except (AttributeError, LookupError, TypeError, RecursionError):
        # The readers take each table to have the shape that its tool demands.
        raise InputError(
            f"{source.name} has a value that is missing or of the wrong type. "
            "Its own tool will say which."
        ) from None
    return stack


def _read_by_format(source: Source) -> StackText:
    text = source.text
    if is_dockerfile(text):
        return read_dockerfile(source, _lines_of)
    if not source.is_lock and is_report(text):
        return read_report(source)
    if _TOML.search(text):
        max_keys = MAX_LOCK_KEYS if source.is_lock else MAX_KEYS
        return _read_toml(toml_table(text, source.name, max_keys), source)
    if _JSON.match(as_json := _AFTER_JSON.sub("", _COMMENT.sub("", text))):
        content = json_value(as_json, source.name)
        return (read_json_list if isinstance(content, list) else read_keys)(content, source)
    if source.is_lock:
        return pixi.read_pixi_lock(yaml_mapping(text, source.name, MAX_LOCK_VALUES), source)
    if _YAML.search(text):
        return read_keys(yaml_mapping(text, source.name), source)
    return read_list(source)


def _lines_of(source: Source) -> PackageLines:
    if is_dockerfile(source.text):
        raise InputError(f"{source.name} is a Dockerfile, which no installer takes.")
    return _read(source).only_packages()


def _read_toml(content: dict[str, Any], source: Source) -> StackText:
    if "lock-version" in content:
        return locks.read_pylock(content, source)
    if isinstance(content.get("package"), list):
        read = locks.read_poetry_lock if "metadata" in content else locks.read_uv_lock
        return read(content, source)
    if "workspace" in content or "channels" in content.get("project", ()):
        return pixi.read_pixi(content, source)
    if content.keys() & {"project", "tool", "build-system", "dependency-groups"}:
        return read_pyproject(content, source)
    if any(isinstance(value, dict) for key, value in content.items() if key != "packages"):
        raise InputError(
            f"{source.name} is a TOML or INI file of a kind that is not read. "
            "Give what `pip freeze` prints."
        )
    for key, value in content.items():
        if isinstance(value, float):
            raise InputError(
                f"In {source.name}, put {key[:80]} in quotes: as a number, 3.10 is 3.1."
            )
    return read_keys({normalised_key(key): value for key, value in content.items()}, source)
