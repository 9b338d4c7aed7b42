"""Follows a Tcl modulefile. Each of the module commands becomes a `Call`."""

import operator
import os
import platform
import re
from collections.abc import Callable
from typing import Any

from gpufleet_agent.system import files
from gpufleet_agent.variables.modules.script import (
    MAX_FILE_BYTES,
    Call,
    Position,
    Return,
    UnsupportedError,
    bounded,
    known,
)
from gpufleet_agent.variables.modules.tcl_syntax import Command, Scanner, Variable, Word

_ONLY_TELL = {"module-whatis", "set-alias", "unset-alias", "set-function", "unset-function"}
_ONLY_TELL |= {"complete", "uncomplete", "extensions", "module-help"}
_SAME_IN_LUA = {"setenv", "unsetenv", "pushenv", "conflict", "family", "depends-on", "always-load"}
_SAME_IN_LUA |= {"prereq-any", "module-version", "module-alias", "hide-version", "add-property"}
_SUBCOMMANDS = {"load": "load", "add": "load", "try-load": "try_load", "try-add": "try_load"}
_SUBCOMMANDS |= {"unload": "unload", "rm": "unload", "load-any": "load_any"}
_ENVIRONMENT = re.compile(r"env\((.*)\)")
_BLANK = re.compile(r"(?:\s|\\\n)*")
_PREFIX = re.compile(r"[!(]")
_CLOSER = re.compile(r"\)")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "eq": operator.eq,
    "ne": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
# From the loosest binding to the tightest.
_LEVELS = [re.compile(signs) for signs in (r"\|\|", "&&", "|".join(_COMPARISONS))]
_NUMBER = re.compile(r"-?\d+(?:\.\d*)?")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def follow(code: str, path: str, call: Call) -> dict[str, str]:
    """Return the variables that the file sets."""
    reader = _Reader(Position(path), call)
    reader.follow(code)
    return reader.variables


def _is_true(text: str) -> bool:
    if _NUMBER.fullmatch(text):
        return float(text) != 0
    if text.lower() not in _TRUTH:
        raise UnsupportedError
    return _TRUTH[text.lower()]


def _flag(holds: object) -> str:
    return "1" if holds else "0"


class _Reader:
    def __init__(self, position: Position, call: Call) -> None:
        self._position, self._call = position, call
        self.variables = {"ModulesCurrentModulefile": position.path}

    def follow(self, code: str) -> None:
        try:
            self._script(code, 1)
        except Return:
            pass
        except (UnsupportedError, RecursionError, OSError):
            raise self._position.not_understood() from None

    def _script(self, code: str, line: int) -> None:
        scanner = Scanner(code)
        while True:
            try:
                command = scanner.command()
            except UnsupportedError:
                self._position.line = line + scanner.line
                raise
            if not command:
                return
            self._command(command, line)

    def _expand(self, word: Word, line: int) -> str:
        text = ""
        for part in word:
            if isinstance(part, Variable):
                index = "" if part.key is None else f"({self._expand(part.key, line)})"
                if (value := self._get(part.name + index)) is None:
                    raise UnsupportedError
                part = value
            elif isinstance(part, list):
                part = ["", *(self._command(one, line) for one in part)][-1]
            text = bounded(text + part) if text else part
        return text

    def _get(self, name: str) -> str | None:
        if variable := _ENVIRONMENT.fullmatch(name := name.removeprefix("::")):
            value = self._call("getenv", [variable[1]])
            return value if isinstance(value, str) else None
        return self.variables.get(name)

    def _set(self, name: str, value: str) -> str:
        if _ENVIRONMENT.fullmatch(name := known(name).removeprefix("::")):
            raise UnsupportedError
        self.variables[name] = bounded(value)
        return value

    def _command(self, command: Command, first_line: int) -> str:
        lines = [first_line + line for line, _ in command.words]
        self._position.step(lines[0])
        start = [self._expand(word, first_line) for _, word in command.words[:2]]
        if start[0] in _ONLY_TELL or start == ["puts", "stderr"]:
            return ""
        words = start + [self._expand(word, first_line) for _, word in command.words[2:]]
        self._position.line = lines[0]
        match words:
            case ["if", *_]:
                self._if(list(zip(words, lines, strict=True)))
            case ["foreach", name, items, body] if not re.search(r'[{"\\]', known(items)):
                for item in items.split():
                    self._position.step(lines[0])
                    self._set(name, item)
                    self._script(body, lines[3])
            case ["expr", *parts]:
                return self._expression(" ".join(parts), lines[0])
            case ["source", path] if path.startswith("/"):
                self._source(path)
            # Calling one is what is not understood.
            case ["proc", _, _, _] | ["global", *_]:
                pass
            case ["return", *_] | ["continue"]:
                raise Return
            case ["break"] | ["exit", *_] | ["error", *_]:
                self._call("LmodError", [])
            case _:
                value = self._builtin(words)
                return self._module_command(words) if value is None else value
        return ""

    def _source(self, path: str) -> None:
        if (code := files.read_text(known(path), MAX_FILE_BYTES)) is None:
            raise UnsupportedError
        outer, self._position.path = self._position.path, path
        self.follow(code)
        self._position.path = outer

    def _if(self, words: list[tuple[str, int]]) -> None:
        match [word for word in words if word[0] != "then"]:
            case [("if" | "elseif", _), condition, body, *rest]:
                if _is_true(self._expression(*condition)):
                    self._script(*body)
                elif rest:
                    self._if(rest)
            case [("else", _), body] | [body]:
                self._script(*body)
            case _:
                raise UnsupportedError

    def _expression(self, code: str, line: int) -> str:
        scanner = Scanner(code)
        value = self._operation(scanner, line, 0, is_needed=True)
        if scanner.next:
            raise UnsupportedError
        return value

    def _operation(self, scanner: Scanner, line: int, level: int, *, is_needed: bool) -> str:
        """Read operators from this level on. What && or || skips is not needed, only passed."""
        if level == len(_LEVELS):
            return self._operand(scanner, line, is_needed=is_needed)
        left = self._operation(scanner, line, level + 1, is_needed=is_needed)
        while match := scanner.take(_LEVELS[level]):
            sign = match[0]
            is_decided = sign not in _COMPARISONS and _is_true(left) == (sign == "||")
            right = self._operation(
                scanner, line, level + 1, is_needed=is_needed and not is_decided
            )
            if sign not in _COMPARISONS:
                left = _flag(_is_true(left if is_decided else right))
            elif sign not in ("eq", "ne") and _NUMBER.fullmatch(left) and _NUMBER.fullmatch(right):
                left = _flag(_COMPARISONS[sign](float(left), float(right)))
            else:
                left = _flag(_COMPARISONS[sign](known(left), known(right)))
        return left

    def _operand(self, scanner: Scanner, line: int, *, is_needed: bool) -> str:
        scanner.take(_BLANK)
        if not (prefix := scanner.take(_PREFIX)):
            is_substituted = scanner.next in '$["{'
            word = scanner.word(" \t\r\n()=!<>&|+*")
            value = self._expand(word, line) if is_needed else "0"
            if not is_substituted:
                _is_true(value)
        elif prefix[0] == "!":
            value = _flag(not _is_true(self._operand(scanner, line, is_needed=is_needed)))
        else:
            value = self._operation(scanner, line, 0, is_needed=is_needed)
            if not scanner.take(_CLOSER):
                raise UnsupportedError
        scanner.take(_BLANK)
        return value

    def _builtin(self, words: list[str]) -> str | None:
        match words:
            case ["set", name, value]:
                return self._set(name, value)
            case ["append", name, *values]:
                return self._set(name, "".join([self._get(name) or "", *values]))
            case ["info", "exists", name]:
                return _flag(self._get(name) is not None)
            case ["file", "join", first, *rest]:
                return os.path.join(first, *rest).rstrip("/") or "/"
            case ["file", "dirname", path]:
                return os.path.dirname(known(path).rstrip("/")) or "."
            case ["file", "tail", path]:
                return os.path.basename(known(path).rstrip("/"))
            case ["file", "exists", path]:
                return _flag(self._call("isDir", [path]) or self._call("isFile", [path]))
            case ["file", "isdirectory" | "isfile" as test, path]:
                return _flag(self._call("isFile" if test == "isfile" else "isDir", [path]))
            case ["string", "equal", left, right]:
                return _flag(known(left) == known(right))
            case ["string", "toupper" | "tolower" as case, text]:
                return text.upper() if case == "toupper" else text.lower()
            case ["uname", "machine"]:
                return platform.machine()
        return None

    def _module_command(self, words: list[str]) -> str:
        if any(word.startswith("-") for word in words[1:2]) and not words[0].endswith("-path"):
            raise UnsupportedError
        match words:
            case [name, *arguments] if name in _SAME_IN_LUA:
                self._call(name.replace("-", "_"), arguments)
            case ["prereq", *names]:
                self._call("prereq_any", names)
            case ["prepend-path" | "append-path" | "remove-path" as name, *arguments]:
                self._change_path(name.replace("-", "_"), arguments)
            case ["module", "use" | "unuse" as name, *folders]:
                appends = folders[:1] in (["-a"], ["--append"])
                change = "remove" if name == "unuse" else "append" if appends else "prepend"
                self._change_path(f"{change}_path", ["MODULEPATH", *folders[appends:]])
            case ["module", name, *names] if name in _SUBCOMMANDS:
                self._call(_SUBCOMMANDS[name], names)
            case ["is-loaded", *names] if names:
                return _flag(any(self._call("isloaded", [name]) for name in names))
            case ["module-info", "mode"]:
                return str(self._call("mode", []))
            case ["module-info", "mode", mode]:
                return _flag(self._call("mode", []) == mode.replace("remove", "unload"))
            case ["module-info", "name"]:
                return str(self._call("myModuleFullName", []))
            case ["getenv", name, *default] if len(default) < 2:
                value = self._call("getenv", [name])
                return value if isinstance(value, str) else "".join(default)
            case _:
                raise UnsupportedError
        return ""

    def _change_path(self, name: str, arguments: list[str]) -> None:
        delimiter = ":"
        if arguments[:1] in (["-d"], ["--delim"]) and arguments[1:]:
            _, delimiter, *arguments = arguments
        elif arguments and arguments[0].startswith("--delim="):
            delimiter = arguments.pop(0).partition("=")[2]
        # Lmod takes a number after the value for a priority.
        if not arguments[1:] or arguments[0].startswith("-") or "".join(arguments[2:]).isdigit():
            raise UnsupportedError
        self._call(name, [arguments[0], delimiter.join(arguments[1:]), delimiter])
