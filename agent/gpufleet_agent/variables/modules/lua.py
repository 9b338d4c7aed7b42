"""Follows a Lua modulefile. Each of Lmod's functions becomes a `Call`."""

import operator
import re
from collections import ChainMap
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from gpufleet_agent.variables.modules import lua_syntax
from gpufleet_agent.variables.modules.lua_syntax import Node
from gpufleet_agent.variables.modules.script import (
    Call,
    Position,
    Return,
    UnsupportedError,
    bounded,
    known,
)

Scope = ChainMap[str, Any]

# What these are given cannot matter, so it need not be understood.
_ONLY_TELL = {"help", "whatis", "extensions", "LmodMessage", "LmodWarning", "io.stderr.write"}
_ONLY_TELL |= {"set_alias", "unset_alias", "set_shell_function", "unset_shell_function"}
_ONLY_TELL |= {"complete", "uncomplete"}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "~=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "+": lambda a, b: a - -b,
    "-": operator.sub,
}


def follow(code: str, path: str, call: Call) -> None:
    position = Position(path)
    try:
        _Reader(position, call).run(_parsed(code, path), ChainMap())
    except Return:
        pass
    except (UnsupportedError, RecursionError, TypeError):
        raise position.not_understood() from None


@lru_cache(maxsize=256)
def _parsed(code: str, path: str) -> list[Node]:
    position = Position(path)
    try:
        return lua_syntax.parse(code, position)
    except (UnsupportedError, RecursionError):
        raise position.not_understood() from None


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise UnsupportedError
    return str(value)


def _is_true(value: object) -> bool:
    return value is not None and value is not False


def _dotted(node: Node) -> str:
    match node:
        case ("name", name):
            return str(name)
        case ("index", table, ("constant", name)):
            return f"{_dotted(table)}.{name}"
    return "?"


class _Reader:
    def __init__(self, position: Position, call: Call) -> None:
        self._position, self._call = position, call

    def run(self, block: list[Node], outer: Scope, **local: Any) -> None:
        scope = outer.new_child(local)
        for line, statement in block:
            self._position.step(line)
            self._statement(statement, scope)

    def _statement(self, statement: Node, scope: Scope) -> None:
        match statement:
            case ("if", condition, block, otherwise):
                self.run(block if _is_true(self._value(condition, scope)) else otherwise, scope)
            case ("for", names, ("call", ("name", "ipairs"), [table]), block):
                items = self._table(table, scope)
                for key in [key for key in items if isinstance(key, int)]:
                    self._position.step(self._position.line)
                    self.run(block, scope, **dict(zip(names, (key, items[key]), strict=False)))
            case ("return", value):
                raise Return(value and self._value(value, scope))
            case ("function", name, parameters, block):
                scope[name] = parameters, block, scope
            case ("local", names, values) if not values or len(names) == len(values):
                results = [self._value(value, scope) for value in values] or [None] * len(names)
                scope.update(zip(names, results, strict=True))
            case ("assign", ("name", name), value):
                holder = next((names for names in scope.maps if name in names), scope.maps[-1])
                holder[name] = self._value(value, scope)
            case ("call", *_):
                self._value(statement, scope)
            case _:
                raise UnsupportedError

    def _table(self, node: Node, scope: Scope) -> dict[Any, Any]:
        if not isinstance(table := self._value(node, scope), dict):
            raise UnsupportedError
        return table

    def _value(self, node: Node, scope: Scope) -> Any:
        self._position.step(self._position.line)
        match node:
            case ("constant", value):
                return value
            # A name that the file did not set may be one of the site's additions to Lmod.
            case ("name", name) if name in scope:
                return scope[name]
            case ("table", fields):
                return {key: self._value(value, scope) for key, value in fields}
            case ("index", table, key):
                return self._table(table, scope).get(self._value(key, scope))
            case ("not", operand):
                return not _is_true(self._value(operand, scope))
            case ("binary", "and" | "or" as sign, left, right):
                first = self._value(left, scope)
                return first if _is_true(first) == (sign == "or") else self._value(right, scope)
            case ("binary", "..", *operands):
                return bounded("".join(_text(self._value(one, scope)) for one in operands))
            case ("binary", sign, *operands):
                values = (self._value(one, scope) for one in operands)
                return _OPERATORS[sign](*(known(v) if isinstance(v, str) else v for v in values))
            case ("call", function, arguments):
                name = _dotted(function)
                if name == "string.write" and arguments:
                    name = f"{_dotted(arguments[0])}.write"
                if name in _ONLY_TELL:
                    return None
                values_given = [self._value(argument, scope) for argument in arguments]
                if name in scope:
                    return self._own_function(scope[name], values_given)
                return self._function(name, values_given)
        raise UnsupportedError

    def _own_function(self, function: object, arguments: list[Any]) -> object:
        if not isinstance(function, tuple):
            raise UnsupportedError
        parameters, block, scope = function
        given = dict.fromkeys(parameters) | dict(zip(parameters, arguments, strict=False))
        try:
            self.run(block, scope, **given)
        except Return as result:
            return result.value
        return None

    def _function(self, name: str, arguments: list[Any]) -> object:
        match [name, *arguments]:
            case ["pathJoin", *parts]:
                joined = "/".join(_text(part) for part in parts if part not in (None, ""))
                return bounded(re.sub(r"/(?:\.?/)+", "/", joined).removesuffix("/") or joined[:1])
            case ["tostring", value]:
                return _text(value)
            case ["string.upper" | "string.lower", str(text)]:
                return text.upper() if name == "string.upper" else text.lower()
            case ["string.format", str(form), *values] if form.count("%") == len(values):
                if form.count("%s") == len(values):
                    return bounded(form % tuple(map(_text, values)))
            case ["convertToCanonical", str(version)]:
                return ".".join(part.zfill(9) for part in re.findall(r"\d+", known(version)))
            case ["prepend_path" | "append_path", dict(table)] if set(table) <= {1, 2, "delim"}:
                return self._function(name, [table.get(1), table.get(2), table.get("delim", ":")])
            case ["os.getenv", str(variable)]:
                return self._call("getenv", [variable])
            case ["setenv" | "pushenv", variable, value, True]:
                return self._function(name, [variable, value])
            case _:
                return self._call(name, [_text(argument) for argument in arguments])
        raise UnsupportedError
