"""The error for a name that matches nothing."""

from collections.abc import Iterable
from difflib import get_close_matches

from gpufleet_proto.errors import InputError

_MAX_NAMES = 3
_MAX_CHARACTERS = 200


def unknown_name(what: str, name: str, known: Iterable[str], command: str) -> InputError:
    """Return an error that suggests the nearest of `known`, and the `command` that lists them."""
    name = name[:_MAX_CHARACTERS]
    spellings = {text[:_MAX_CHARACTERS].casefold(): text for text in known if text}
    close = get_close_matches(name.casefold(), spellings, n=_MAX_NAMES, cutoff=0.5)
    nearest = f" Nearest: {', '.join(spellings[text] for text in close)}." if close else ""
    return InputError(f"No {what} is called '{name}'.{nearest} `gpufleet {command}` lists them.")
