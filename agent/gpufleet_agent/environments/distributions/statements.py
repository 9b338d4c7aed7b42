"""Finds the imports that run when a Python file is imported.

`ast` is too slow for thousands of files, and rejects the syntax of other Python releases.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple


class Reach(IntEnum):
    """How surely a statement runs, and whether its failure ends the import."""

    # Under `try`, with a handler that goes on.
    GUARDED = 1
    # In the branch of an `if` that a machine with a GPU takes by default.
    LIKELY = 2
    CERTAIN = 3


class Import(NamedTuple):
    # With a leading dot for each level of a relative import.
    module: str
    # After `from module import`.
    names: tuple[str, ...]
    reach: Reach


class _Line(NamedTuple):
    text: str
    body: list["_Line"]


_MAX_DEPTH = 20
_OPENERS = r"(?:from|import|try|with|if(?! __name__))\b"
_LAST_OPENER = re.compile(rf"(?s:.*)\n{_OPENERS}")
_NEXT_DEFINITION = re.compile(r"\n(?:def |class |@)")
_NOT_CODE = re.compile(
    r"#.*|\\\n"
    r'|"""[^"\\]*(?:(?:\\[\s\S]?|"(?!""))[^"\\]*)*(?:"""|\Z)'
    r"|'''[^'\\]*(?:(?:\\[\s\S]?|'(?!''))[^'\\]*)*(?:'''|\Z)"
    r'|"[^"\\\n]*(?:\\[\s\S]?[^"\\\n]*)*"?'
    r"|'[^'\\\n]*(?:\\[\s\S]?[^'\\\n]*)*'?"
)
_BLOCK = re.compile(
    rf"\n{_OPENERS}.*(?:\n(?:(?:[ \t)\]]|(?:else|elif|except|finally)\b).*|(?=\n)))*"
)
_LINE = re.compile(r"\n([ \t]*)(from [\w. ]{1,200} import *\([\w\s,]*\)|[A-Za-z_@].*)")
_FROM = re.compile(r"from +([\w.]{1,200}) +import\b(.*)", re.DOTALL | re.ASCII)
_MODULE = re.compile(r"[A-Za-z_][\w.]{0,199}", re.ASCII)
_KEYWORD = re.compile(r"\w*")
_ASKS_FOR_GPU = re.compile(r"if [\w.]*(?:cuda|gpu)[\w.]*(?:\(\))?:", re.IGNORECASE)
# NumPy, SciPy and scikit-learn import nothing while they are being built.
_BEING_BUILT = re.compile(r"if __\w+_SETUP__:")
_TYPE_CHECKING = re.compile(r"if (not )?[\w.]*TYPE_CHECKING *:")


def imports_in(source: str) -> list[Import]:
    source = "\n" + source.removeprefix("\ufeff").replace("\r\n", "\n")
    if not (last := _LAST_OPENER.match(source)):
        return []
    end = _NEXT_DEFINITION.search(source, last.end())
    code = _NOT_CODE.sub(" ", source[: end.start() if end else None])
    return list(_imports(_nested("".join(_BLOCK.findall(code))), Reach.CERTAIN))


def _nested(code: str) -> list[_Line]:
    top: list[_Line] = []
    open_blocks = [(-1, top)]
    for indent, text in _LINE.findall(code):
        while open_blocks[-1][0] >= len(indent):
            open_blocks.pop()
        if len(open_blocks) <= _MAX_DEPTH:
            line = _Line(text.rstrip(), [])
            open_blocks[-1][1].append(line)
            open_blocks.append((len(indent), line.body))
    return top


def _imports(lines: list[_Line], reach: Reach) -> Iterator[Import]:
    for index, line in enumerate(lines):
        keyword = _keyword(line)
        if keyword in ("from", "import"):
            yield from _parsed(line.text.partition(";")[0], reach)
        elif keyword == "with":
            # Most others suppress errors, or make the imports lazy.
            is_plain = "catch_warnings" in line.text and "," not in line.text
            yield from _imports(line.body, reach if is_plain else Reach.GUARDED)
        elif keyword == "try":
            handlers = _clauses(lines, index, ("except",))
            ends = all(any(_keyword(s) == "raise" for s in handler.body) for handler in handlers)
            yield from _imports(line.body, reach if ends else Reach.GUARDED)
        elif keyword == "if":
            yield from _of_condition(line, _clauses(lines, index, ("elif", "else")), reach)


def _of_condition(first: _Line, others: list[_Line], reach: Reach) -> Iterator[Import]:
    otherwise = others[0].body if others and _keyword(others[0]) == "else" else []
    if for_types := _TYPE_CHECKING.fullmatch(first.text):
        yield from _imports(first.body if for_types[1] else otherwise, reach)
    elif _BEING_BUILT.fullmatch(first.text):
        yield from _imports(otherwise, reach)
    elif _ASKS_FOR_GPU.fullmatch(first.text):
        yield from _imports(first.body, min(reach, Reach.LIKELY))
    elif not re.search(r"\bnot\b|!=|\bNone\b|[<>]", first.text):
        yield from _imports(otherwise, min(reach, Reach.LIKELY))


def _clauses(lines: list[_Line], index: int, keywords: tuple[str, ...]) -> list[_Line]:
    end = index + 1
    while end < len(lines) and _keyword(lines[end]) in keywords:
        end += 1
    return lines[index + 1 : end]


def _keyword(line: _Line) -> str:
    return match[0] if (match := _KEYWORD.match(line.text)) else ""


def _parsed(statement: str, reach: Reach) -> Iterator[Import]:
    if source := _FROM.match(statement):
        yield Import(source[1], _first_words(source[2].strip(" \n()")), reach)
    elif statement.startswith("import "):
        yield from (Import(module, (), reach) for module in _first_words(statement[7:]))


def _first_words(listed: str) -> tuple[str, ...]:
    firsts = (words[0] for item in listed.split(",") if (words := item.split()))
    return tuple(filter(_MODULE.fullmatch, firsts))
