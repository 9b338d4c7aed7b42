"""Finds the libraries that a Python file opens by name when it is imported.

That is `torch.ops.load_library`, `tf.load_op_library`, `ctypes` and the helpers around them.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Mapping

from gpufleet_agent.environments.distributions.statements import Reach

_MARKS = ("load_lib", "load_op_lib", "load_ext", "CDLL", "LoadLibrary", "import_module")
_LOADER = re.compile(rf"\w*(?:{'|'.join(_MARKS)})\w*")
_MAX_SOURCE_BYTES = 256 << 10
_MAX_CALL_DEPTH = 3


def stem_of(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def may_open(source: str) -> bool:
    return len(source) <= _MAX_SOURCE_BYTES and any(mark in source for mark in _MARKS)


def opened_by(source: str, binaries: Mapping[str, str]) -> dict[str, Reach]:
    """Return the paths that it opens. `binaries` has a distribution's paths by `stem_of`."""
    words = set(re.findall(r"\b(\w+)(?:\.so[\d.]*|\.dll|\.pyd)?['\"]", source))
    is_named = any(stem in words or stem.rpartition("_")[0] in words for stem in binaries)
    if not (is_named or _only_library(binaries)):
        return {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
        return _Run(tree, binaries).opened()
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}


def _only_library(binaries: Mapping[str, str]) -> str | None:
    """Return a distribution's one compiled file, if that is no extension module."""
    libraries = [p for stem, p in binaries.items() if stem.startswith("lib") or p.endswith(".dll")]
    return libraries[0] if len(libraries) == len(binaries) == 1 else None


class _Run:
    """One pass over the statements that run at import, into the file's own functions too."""

    def __init__(self, tree: ast.Module, binaries: Mapping[str, str]) -> None:
        self._tree, self._binaries = tree, binaries
        self._functions = {s.name: s for s in tree.body if isinstance(s, ast.FunctionDef)}
        self._called: set[tuple[str, Reach]] = set()
        self._opened: dict[str, Reach] = {}
        # For loaders that are given a variable: how each is reached, and the names in sight.
        self._indirect: list[Reach] = []
        self._literals: dict[str, Reach] = {}
        self._endings: list[str] = []

    def opened(self) -> dict[str, Reach]:
        self._block(self._tree.body, Reach.CERTAIN, 0)
        for literal, reach in self._literals.items() if self._indirect else ():
            stems = (stem_of(literal) + ending for ending in ("", *self._endings[:8]))
            if path := next(filter(None, map(self._binaries.get, stems)), None):
                self._opened.setdefault(path, min(reach, *self._indirect))
        # Its path is often worked out in another file.
        if self._indirect and (only := _only_library(self._binaries)):
            self._opened.setdefault(only, Reach.GUARDED)
        return self._opened

    def _block(self, statements: Iterable[ast.AST], reach: Reach, depth: int) -> None:
        for statement in statements:
            if isinstance(statement, ast.Try):
                ends = all(isinstance(h.body[-1], ast.Raise) for h in statement.handlers)
                self._block(statement.body, reach if ends else Reach.GUARDED, depth)
            elif isinstance(statement, ast.With):
                suppresses = any("suppress" in ast.dump(item) for item in statement.items)
                self._block(statement.body, Reach.GUARDED if suppresses else reach, depth)
            elif isinstance(statement, ast.For):
                self._block([statement.iter, *statement.body], reach, depth)
            elif isinstance(statement, ast.If):
                self._block([statement.test], reach, depth)
                if not self._is_a_choice(statement):
                    self._block([*statement.body, *statement.orelse], reach, depth)
            elif not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._expression(statement, reach, depth)

    def _is_a_choice(self, condition: ast.If) -> bool:
        """Return whether it picks among libraries, or asks for what few runs have."""
        first, second = self._named(condition.body), self._named(condition.orelse)
        is_opt_in = re.search(r"environ|getenv|__main__|TYPE_CHECKING", ast.dump(condition.test))
        return bool(is_opt_in or (first and second and first != second))

    def _expression(self, root: ast.AST, reach: Reach, depth: int) -> None:
        for node in ast.walk(root):
            if isinstance(node, ast.Lambda):
                return
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._literals.setdefault(node.value, reach)
            elif isinstance(node, ast.JoinedStr) and len(node.values) == 2:
                self._endings.append(str(getattr(node.values[1], "value", "")))
            elif isinstance(node, ast.Call):
                self._call(node, reach, depth)

    def _call(self, call: ast.Call, reach: Reach, depth: int) -> None:
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
        if isinstance(call.func, ast.Name) and name in self._functions:
            if depth < _MAX_CALL_DEPTH and (name, reach) not in self._called:
                self._called.add((name, reach))
                self._block(self._functions[name].body, reach, depth + 1)
        elif _LOADER.fullmatch(name):
            named = self._named(call.args)
            if len(named) == 1:
                path = named.pop()
                self._opened[path] = max(reach, self._opened.get(path, reach))
            elif not named and name != "import_module":
                self._indirect.append(reach)

    def _named(self, nodes: Iterable[ast.AST]) -> set[str]:
        values = (n.value for node in nodes for n in ast.walk(node) if isinstance(n, ast.Constant))
        stems = (stem_of(value) for value in values if isinstance(value, str))
        return {self._binaries[stem] for stem in stems if stem in self._binaries}
