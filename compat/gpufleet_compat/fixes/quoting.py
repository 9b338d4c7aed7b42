"""A line for a workstation's shell, in which every word stays text."""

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
    """On Windows, one that cmd and PowerShell read alike. Offer it only if it `is_safe`."""
    if os != "windows":
        return shlex.join(words)
    program, *arguments = words
    return " ".join([_windows_program(program), *map(_windows_word, arguments)])


def is_safe(command: str) -> bool:
    """No quoting makes a control character safe to paste."""
    return printable(command) == command


def _windows_word(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    # A package's bounds may hold !=, and one ! after a version names no variable.
    is_inert = _INERT_IN_QUOTES.fullmatch(word) or (_BOUNDS.fullmatch(word) and word.count("!") < 2)
    redirects = paths.is_windows(word) and re.search("[<>]", word)
    return f'"{word}"' if is_inert and not redirects else _UNQUOTABLE


def _windows_program(path: str) -> str:
    """PowerShell takes a line that starts with a quote for a string, so the drive stays outside."""
    quoted = _windows_word(path)
    if not quoted.startswith('"'):
        return quoted
    return f'{path[:3]}"{path[3:]}"' if re.match(r"[A-Za-z]:\\", path) else _UNQUOTABLE
