"""Splits typed or pasted text into items. It keeps its imports light, for `find`."""

import re
import unicodedata

from gpufleet_proto.errors import InputError

MAX_CHARACTERS = 2000

_HASH = re.compile(r"(?<=\s)--hash[= ]\S+")
# Headings of `pip list`, `micromamba list` and `conda list --explicit`.
_HEADING = re.compile(r"(?:Package|Name)\s+Version.*|List of packages.*|@EXPLICIT|[-─\s]+")


def requirement_lines(text: str) -> list[str]:
    """Return the lines of a requirements.txt, `pip freeze`, `pip list` or `conda list`."""
    joined = _HASH.sub("", text.replace("\\\n", " "))
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in joined.split("\n"))
    return [line for line in lines if line and not _HEADING.fullmatch(line)]


def text_of(key: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"'{key}' must be one piece of text, such as \"none\".")
    # Text copied from a terminal may be coloured, and an Asian keyboard types wide letters.
    plain = _HASH.sub("", re.sub(r"\x1b\[[\d;]*m|[®™]", "", str(value))).strip()
    if len(plain) > MAX_CHARACTERS:
        raise InputError(
            f"'{plain[:40]}...' is longer than {MAX_CHARACTERS:,} characters. "
            "Put each item on a line of its own."
        )
    return unicodedata.normalize("NFKC", plain).strip()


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
