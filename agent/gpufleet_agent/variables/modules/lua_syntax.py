"""Parses the part of Lua that modulefiles use, into tuples that start with their kind."""

import re
from collections.abc import Iterator
from typing import Any

from gpufleet_agent.variables.modules.script import Position, UnsupportedError

Node = tuple[Any, ...]

_TOKEN = re.compile(
    r"""(?P<blank>\s+|\A\#[^\n]*|--\[(?P<c>=*)\[.*?\](?P=c)\]|--(?!\[=*\[)[^\n]*)
    |\[(?P<l>=*)\[\n?(?P<long>.*?)\](?P=l)\]
    |(?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
    |(?P<number>\d+(?![\w.]))|(?P<name>[A-Za-z_]\w*)
    |(?P<sign>\.\.|[=~<>]=|\[(?![=\[])|[-+*/%\#<>=(){}\];:,.])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPES = {"n": "\n", "t": "\t", "\n": "\n", "\\": "\\", '"': '"', "'": "'"}
_CONSTANTS = {"nil": None, "true": True, "false": False}
_BLOCK_ENDS = ("end", "else", "elseif", "<end>")
_KEYWORDS = {*_CONSTANTS, *_BLOCK_ENDS, "and", "or", "not", "if", "then", "for", "in", "do"}
_KEYWORDS |= {"local", "function", "return", "while", "repeat", "until", "break", "goto"}
_PRECEDENCE = {"or": 1, "and": 2, "..": 4, "+": 5, "-": 5}
_PRECEDENCE |= dict.fromkeys(("==", "~=", "<", ">", "<=", ">="), 3)
_UNARY = 6


def parse(code: str, position: Position) -> list[Node]:
    parser = _Parser(code, position)
    block = parser.block()
    parser.expect("<end>")
    return block


def _tokens(code: str, position: Position) -> Iterator[tuple[str, Any]]:
    offset = 0
    while offset < len(code):
        if not (token := _TOKEN.match(code, offset)):
            raise UnsupportedError
        if token["long"] is not None:
            yield "<string>", token["long"]
        elif text := token["string"]:
            yield (
                "<string>",
                re.sub(r"(?s)\\(.)", lambda m: _ESCAPES.get(m[1], "\ufffd"), text[1:-1]),
            )
        elif token["number"]:
            yield "<number>", int(token[0][:18])
        elif not token["blank"]:
            yield "<name>" if token["name"] and token[0] not in _KEYWORDS else token[0], token[0]
        offset = token.end()
        position.line += token[0].count("\n")
    while True:
        yield "<end>", None


class _Parser:
    def __init__(self, code: str, position: Position) -> None:
        self._position, self._tokens = position, _tokens(code, position)
        self._kind, self._value = next(self._tokens)

    def expect(self, kind: str) -> Any:
        if self._kind != kind:
            raise UnsupportedError
        value = self._value
        self._kind, self._value = next(self._tokens)
        return value

    def _accept(self, kind: str) -> bool:
        if is_next := self._kind == kind:
            self.expect(kind)
        return is_next

    def block(self) -> list[Node]:
        """Return pairs of a line number and a statement."""
        statements: list[Node] = []
        while self._kind not in _BLOCK_ENDS:
            if not self._accept(";"):
                statements.append((self._position.line, self._statement()))
        return statements

    def _closed_block(self) -> list[Node]:
        block = self.block()
        self.expect("end")
        return block

    def _statement(self) -> Node:
        if self._accept("if"):
            return self._if()
        if self._accept("for"):
            names = self._names()
            self.expect("in")
            source = self._expression()
            self.expect("do")
            return "for", names, source, self._closed_block()
        if self._accept("return"):
            return "return", None if self._kind in (*_BLOCK_ENDS, ";") else self._expression()
        is_local = self._accept("local")
        if self._accept("function"):
            name = self.expect("<name>")
            self.expect("(")
            parameters = [] if self._kind == ")" else self._names()
            self.expect(")")
            return "function", name, parameters, self._closed_block()
        if is_local:
            return "local", self._names(), self._expressions() if self._accept("=") else []
        target = self._operand()
        return ("assign", target, self._expression()) if self._accept("=") else target

    def _if(self) -> Node:
        condition = self._expression()
        self.expect("then")
        block, line = self.block(), self._position.line
        if self._accept("elseif"):
            return "if", condition, block, [(line, self._if())]
        self._accept("else")
        return "if", condition, block, self._closed_block()

    def _names(self) -> list[str]:
        return [self.expect("<name>"), *(self._names() if self._accept(",") else [])]

    def _expressions(self) -> list[Node]:
        return [self._expression(), *(self._expressions() if self._accept(",") else [])]

    def _expression(self, above: int = 0) -> Node:
        left = ("not", self._expression(_UNARY)) if self._accept("not") else self._operand()
        while _PRECEDENCE.get(operator := self._kind, 0) > above:
            self.expect(operator)
            left = "binary", operator, left, self._expression(_PRECEDENCE[operator])
        return left

    def _operand(self) -> Node:
        node: Node
        if self._kind in ("<string>", "<number>"):
            return "constant", self.expect(self._kind)
        if self._kind in _CONSTANTS:
            return "constant", _CONSTANTS[self.expect(self._kind)]
        if self._accept("{"):
            return self._table()
        if self._accept("("):
            node = self._expression()
            self.expect(")")
        else:
            node = "name", self.expect("<name>")
        while True:
            if self._accept("."):
                node = "index", node, ("constant", self.expect("<name>"))
            elif self._accept("["):
                node = "index", node, self._expression()
                self.expect("]")
            elif self._accept(":"):
                method = "index", ("name", "string"), ("constant", self.expect("<name>"))
                node = "call", method, [node, *self._arguments()]
            elif self._kind in ("(", "{", "<string>"):
                node = "call", node, self._arguments()
            else:
                return node

    def _arguments(self) -> list[Node]:
        if not self._accept("("):
            return [self._operand()]
        arguments = [] if self._kind == ")" else self._expressions()
        self.expect(")")
        return arguments

    def _table(self) -> Node:
        fields: list[Node] = []
        count = 0
        while not self._accept("}"):
            item = self._expression()
            if item[0] == "name" and self._accept("="):
                fields.append((item[1], self._expression()))
            else:
                fields.append((count := count + 1, item))
            if not (self._accept(",") or self._accept(";") or self._kind == "}"):
                raise UnsupportedError
        return "table", fields
