"""What Python 3.10 would refuse, and neither ruff nor mypy notices."""

import ast
import re
from pathlib import Path

PACKAGES = ("agent", "api", "cli", "common", "compat", "proto", "server")
# After a group or a class, outside any class: `(a)*+`, `[a]++`, `(?>a)`.
POSSESSIVE_OR_ATOMIC = re.compile(r"[)\]][*+?]\+|\(\?>")


def test_no_pattern_is_possessive_or_atomic():
    found = [
        f"{path.name}:{node.lineno}"
        for package in PACKAGES
        for path in (Path(__file__).parents[1] / package).rglob("*.py")
        if "_pb2" not in path.name
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if POSSESSIVE_OR_ATOMIC.search(node.value)
    ]
    assert found == []
