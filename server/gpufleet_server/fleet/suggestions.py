"""The error for a name that matches nothing."""

from collections.abc import Iterable
from difflib import get_close_matches

from gpufleet_proto.errors import InputError

_MAX_NAMES = 3
_MAX_CHARACTERS = 200


def unknown_name(what: str, name: str, known: Iterable[str], lister: str) -> InputError:
    """Return an error with the nearest of `known`. `lister` is the command that lists them all."""
    name = name[:_MAX_CHARACTERS]
    spellings = {each[:_MAX_CHARACTERS].casefold(): each for each in known if each}
    close = get_close_matches(name.casefold(), spellings, n=_MAX_NAMES, cutoff=0.5)
    nearest = f" Nearest: {', '.join(spellings[each] for each in close)}." if close else ""
    return InputError(f"No {what} is called '{name}'.{nearest} `gpufleet {lister}` lists them.")
