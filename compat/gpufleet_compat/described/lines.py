"""Typed or pasted text, cut into its items. It imports little, as `find` needs no more."""

import re
import unicodedata

from gpufleet_proto.errors import InputError

# Headings of `pip list`, `micromamba list` and `conda list --explicit`.
_HEADING = re.compile(r"(?:Package|Name)\s+Version.*|List of packages.*|@EXPLICIT|[-─\s]+")


def requirement_lines(text: str) -> list[str]:
    """Of a requirements.txt, or of what `pip freeze`, `pip list` or `conda list` print."""
    lines = (
        re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").split("\n")
    )
    return [line for line in lines if line and not _HEADING.fullmatch(line)]


def text_of(key: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"'{key}' must be one piece of text, such as \"none\".")
    # Text copied from a terminal may be coloured, and an Asian keyboard types wide letters.
    plain = re.sub(r"\x1b\[[\d;]*m|[®™]", "", str(value)[:2000])
    return unicodedata.normalize("NFKC", plain).strip()


def listed(key: str, value: object) -> list[str]:
    if isinstance(value, dict):
        pairs = ((name, text_of(key, version)) for name, version in value.items())
        return [f"{name} {version}" for name, version in pairs]
    if isinstance(value, list):
        return [text_of(key, item) for item in value]
    # A comma also separates the bounds of one package, and its extras.
    text = value if isinstance(value, str) else text_of(key, value)
    return [part.strip() for part in re.split(r"\n|,(?=\s*[A-Za-z])(?![^\[\n]{0,80}\])", text)]
