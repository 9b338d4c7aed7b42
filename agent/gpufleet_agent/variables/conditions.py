"""Evaluates `[ ... ]` and `[[ ... ]]` to True, False, or None if the result is unknown."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase

from tree_sitter import Node

from gpufleet_agent.system import files
from gpufleet_agent.variables.words import Words, text_of
from gpufleet_proto.variables import UNKNOWABLE

_FILE_TESTS: dict[str, Callable[[str], bool]] = {
    "-d": files.is_dir,
    "-f": files.is_file,
    "-e": files.is_there,
    "-L": lambda path: files.fingerprint_of(path) != files.HIDDEN and files.is_link(path),
    "-h": lambda path: _FILE_TESTS["-L"](path),
    "-r": lambda path: files.may_access(path, os.R_OK),
    "-x": lambda path: files.may_access(path, os.X_OK),
    "-s": lambda path: files.is_file(path) and files.status(path).st_size > 0,
}
_EXPRESSIONS = ("test_command", "unary_expression", "binary_expression")


def negated(outcome: bool | None) -> bool | None:
    return None if outcome is None else not outcome


def both(left: bool | None, right: bool | None) -> bool | None:
    return False if left is False or right is False else left and right


def either(left: bool | None, right: bool | None) -> bool | None:
    return negated(both(negated(left), negated(right)))


def test_command(node: Node, words: Words) -> bool | None:
    """Evaluate a test from its tokens, because the parser's precedence is not the shell's."""
    tokens: list[str] = []
    end = -1
    for part in _parts(node)[1:-1]:
        text = words.expand(part) if part.is_named else text_of(part)
        # The parser also splits a pattern such as *":/lib:"*, so rejoin it.
        joins = part.is_named and part.start_byte == end
        tokens.append(tokens.pop() + text if joins else text)
        end = part.end_byte if part.is_named else -1
    return test(tokens, words.folder)


def _parts(node: Node) -> list[Node]:
    if node.type not in _EXPRESSIONS:
        return [node]
    return [part for child in node.children for part in _parts(child)]


def test(tokens: list[str], folder: str) -> bool | None:
    """Evaluate a test. Relative paths start from `folder`."""
    for operators, combine in ((("||", "-o"), either), (("&&", "-a"), both)):
        for index, token in enumerate(tokens):
            if token in operators and 0 < index < len(tokens) - 1:
                return combine(test(tokens[:index], folder), test(tokens[index + 1 :], folder))
    match tokens:
        case ["!", *rest] if rest:
            return negated(test(rest, folder))
        case [value] | ["-n", value]:
            return _is_non_empty(value)
        case ["-z", value]:
            return negated(_is_non_empty(value))
        case [operator, path] if operator in _FILE_TESTS:
            path = path and os.path.join(folder, path)
            if UNKNOWABLE in path:
                return None
            files.record_fingerprint(path)
            return path.startswith("/") and _FILE_TESTS[operator](path)
        case [value, "=" | "==", pattern]:
            return matches(value, pattern)
        case [value, "!=", pattern]:
            return negated(matches(value, pattern))
    return None


def _is_non_empty(value: str) -> bool | None:
    return None if value and not value.strip(UNKNOWABLE) else bool(value)


def matches(value: str, pattern: str) -> bool | None:
    if UNKNOWABLE in pattern:
        return None
    if fnmatchcase(value, pattern):
        return True
    # "Is this folder on the path already?" Adding it twice would do no harm.
    is_path_check = pattern.startswith("*") and pattern.endswith("*") and "/" in pattern
    return None if UNKNOWABLE in value and not is_path_check else False
