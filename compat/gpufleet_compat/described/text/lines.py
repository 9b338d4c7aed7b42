"""Splits typed or pasted text into items. It keeps its imports light, for `find`."""

import re

from gpufleet_compat.described.requirements.lines import HASH, text_of

# Headings of `pip list`, `micromamba list` and `conda list --explicit`.
_HEADING = re.compile(r"(?:Package|Name)\s+Version.*|List of packages.*|@EXPLICIT|[-─\s]+")


def requirement_lines(text: str) -> list[str]:
    """Return the lines of a requirements.txt, `pip freeze`, `pip list` or `conda list`."""
    joined = HASH.sub("", text.replace("\\\n", " "))
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in joined.split("\n"))
    return [line for line in lines if line and not _HEADING.fullmatch(line)]


def split_items(key: str, value: object) -> list[str]:
    if isinstance(value, dict):
        pairs = ((name, text_of(key, version)) for name, version in value.items())
        return [f"{name} {version}" for name, version in pairs]
    if isinstance(value, list):
        return [text_of(key, item) for item in value]
    text = value if isinstance(value, str) else text_of(key, value)
    return [item for line in requirement_lines(text) for item in package_items(line)]


def package_items(line: str) -> list[str]:
    """Split a line at its commas, except those within one package's bounds or extras."""
    parts = re.split(r",(?=\s*[A-Za-z])(?![^\[]{0,80}\])", line)
    return [text_of("packages", part) for part in parts]
