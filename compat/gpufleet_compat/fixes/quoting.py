"""Shell quoting for Linux and Windows, so that every word stays literal."""

import re
import shlex
from collections.abc import Iterable

from gpufleet_proto import paths
from gpufleet_proto.text import printable

_PLAIN = re.compile(r"[\w\\:./=+-]+", re.ASCII)
# Inside double quotes cmd still acts on % and !, and PowerShell on $, ` and curly quotes.
# PowerShell also drops the quotes when it starts a batch file, which leaves & | ^ to cmd.
_INERT_IN_QUOTES = re.compile(r"[\w\\:./=+ (),;'@#~*<>\[\]{}-]*(?<!\\)")
_BOUNDS = re.compile(r"[\w.,<>=!~*\[\]-]+", re.ASCII)
_UNQUOTABLE = "\0"


def line(os: str, words: Iterable[str]) -> str:
    """Join quoted words; on Windows, for cmd and PowerShell alike. Check it with `is_safe`."""
    if os != "windows":
        return shlex.join(words)
    program, *arguments = words
    return " ".join([_windows_program(program), *map(_windows_word, arguments)])


def is_safe(command: str) -> bool:
    """Return False if the command holds a control character, which no quoting makes safe."""
    return printable(command) == command


def _windows_word(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    # A package's bounds may hold !=, and one ! after a version names no variable.
    is_inert = _INERT_IN_QUOTES.fullmatch(word) or (_BOUNDS.fullmatch(word) and word.count("!") < 2)
    redirects = paths.is_windows(word) and re.search("[<>]", word)
    return f'"{word}"' if is_inert and not redirects else _UNQUOTABLE


def _windows_program(path: str) -> str:
    """Quote a program, less its drive: PowerShell takes a leading quote for a string."""
    quoted = _windows_word(path)
    if not quoted.startswith('"'):
        return quoted
    return f'{path[:3]}"{path[3:]}"' if re.match(r"[A-Za-z]:\\", path) else _UNQUOTABLE
