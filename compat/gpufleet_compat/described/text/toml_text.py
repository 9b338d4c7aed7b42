"""Parses TOML, within limits, with errors that name the cause."""

import re
import unicodedata
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from itertools import accumulate
from typing import Any

from gpufleet_proto.errors import InputError

Table = Mapping[str, Any]

MAX_KEYS = 20_000
MAX_LOCK_KEYS = 500_000
MAX_DEPTH = 16
_MAX_WORD = 1000
# Closing quotes are optional, so that no search runs to the end of the file twice.
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*"{0,5}|"(?:[^"\\\n]|\\.)*"?'''
    r"""|'''(?:[^']|'(?!''))*'{0,5}|'[^'\n]*'?|#[^\n]*""",
    re.DOTALL,
)


def toml_table(text: str, name: str, max_keys: int = MAX_KEYS) -> dict[str, Any]:
    # pixi and uv write TOML 1.1, which Python reads by itself only from 3.15.
    tomllib = import_module("tomli" if find_spec("tomli") else "tomllib")
    syntax = _STRING_OR_COMMENT.sub(lambda match: "\n" * match[0].count("\n"), text)
    if excess := _exceeded_limit(syntax, max_keys):
        raise InputError(f"{name} has {excess}. Is it the right file?")
    try:
        table: dict[str, Any] = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _hint(str(error), syntax)
        raise InputError(f"{name} is not valid TOML: {str(error)[:200]}. {hint}") from None
    return table


def _exceeded_limit(syntax: str, max_keys: int) -> str | None:
    """Describe the limit that is exceeded, if any. Parsing is quadratic in a key's length."""
    if syntax.count("=") + syntax.count("[") > max_keys:
        return f"more than {max_keys:,} keys, tables and lists"
    words = re.findall(r"[^=,\n\[\]{}]+", syntax)
    nesting = accumulate(1 if mark in "[{" else -1 for mark in re.findall(r"[][{}]", syntax))
    if max([0, *nesting, *(word.count(".") for word in words)]) > MAX_DEPTH:
        return f"a key or a list that is nested more than {MAX_DEPTH} deep"
    if any(len(word.strip()) > _MAX_WORD for word in words):
        return f"a key or a number of more than {_MAX_WORD:,} characters"
    return None


def _hint(error: str, syntax: str) -> str:
    if re.search(r"^ *```", syntax, re.MULTILINE):
        return "Take out the ``` lines that were pasted with it."
    if re.search(r"Unescaped|hex value|scalar value", error):
        return "Put a path with \\ in 'single quotes'."
    if re.search(r"overwrite|twice", error):
        return "A key or a table is given twice; keep one."
    for match in re.finditer(r"[^\t\n -~]", syntax):
        if not match[0].isalnum():
            line = syntax.count("\n", 0, match.start()) + 1
            name = unicodedata.name(match[0], "control character").lower()
            return f"Line {line} has a {name} (U+{ord(match[0]):04X}); type that line anew."
    return "Text goes in quotes."
