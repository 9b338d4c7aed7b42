"""Finds modules as Python's import system would, by listing folders."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gpufleet_agent.environments.distributions.records import text_of
from gpufleet_agent.environments.distributions.standard_library import standard_modules
from gpufleet_agent.system import files

_EXTENSION = re.compile(r"(\w+)(?:\.abi3|\.(?:cpython-|cp)(\d+)[a-z]*-[\w-]+)?\.(?:so|pyd)")
_MAX_HOOKS = 200
_MAX_UNLISTED_FILES = 20_000


class Module(NamedTuple):
    name: str
    # Its file. A namespace package has none.
    path: str
    # Where a package's submodules are.
    folders: tuple[str, ...] = ()

    @property
    def is_source(self) -> bool:
        return self.path.endswith(".py")

    def absolute(self, imported: str) -> str:
        """Return the full name of what it imports, or "" if that climbs out of its package."""
        below = imported.lstrip(".")
        if not (level := len(imported) - len(below)):
            return imported
        package = self.name.split(".")[: None if self.folders else -1]
        if level > len(package):
            return ""
        return ".".join(filter(None, [*package[: len(package) - level + 1], below]))


class Finder:
    def __init__(self, sites: Sequence[str], python: str) -> None:
        """`sites` are in Python's order. `python` is "3.11"."""
        self._sites = sites
        self._tag = python.replace(".", "")
        self.standard = standard_modules(int(python.partition(".")[2] or 0))
        self._listings: dict[str, set[str]] = {}
        self._extensions: dict[str, dict[str, str]] = {}
        self._modules: dict[str, Module | None] = {}

    def find(self, name: str) -> Module | None:
        """Return a module outside the standard library. Raises OSError if a folder is closed."""
        if name not in self._modules:
            parent, _, child = name.rpartition(".")
            above = self.find(parent) if parent else None
            found = self._search(
                name, child, above.folders if above else () if parent else self._sites
            )
            if not (found and found.path) and (target := self._redirected.get(name)):
                found = self._search(name, os.path.basename(target), [os.path.dirname(target)])
            self._modules[name] = found
        return self._modules[name]

    def assume_there(self, path: str) -> None:
        """Count a file that is gone as present, to learn whether an import reaches it."""
        self._modules.clear()
        folder, _, name = path.rpartition("/")
        self._extensions.pop(folder, None)
        while folder and name not in self.listing(folder):
            self.listing(folder).add(name)
            folder, _, name = folder.rpartition("/")

    def listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._listings[folder] = set(files.names_in(folder))
        return self._listings[folder]

    def is_for_another_python(self, path: str) -> bool:
        match = _EXTENSION.fullmatch(os.path.basename(path))
        return bool(match and match[2] not in (None, self._tag))

    def files_of(self, name: str) -> Iterator[str]:
        """Yield the files of a top-level module or package, for one that no record lists."""
        module = self.find(name)
        if module and not module.folders:
            yield module.path
        pending, count = list(module.folders if module else ()), 0
        for folder in pending:
            for entry in sorted(self.listing(folder) - {"__pycache__"}):
                count += 1
                if count > _MAX_UNLISTED_FILES:
                    raise OSError(f"{pending[0]} has more than {_MAX_UNLISTED_FILES:,} files")
                path = f"{folder}/{entry}"
                if "." in entry:
                    yield path
                elif files.is_dir(path) and not files.is_link(path):
                    pending.append(path)

    @cached_property
    def hooks(self) -> str:
        """The text of the .pth files and of the modules that they import at start-up."""
        texts = []
        for site in self._sites:
            # virtualenv's hook names setuptools and distutils, and provides neither.
            names = self.listing(site) - {"_virtualenv.pth"}
            for name in sorted(n for n in names if n.endswith(".pth"))[:_MAX_HOOKS]:
                texts.append(text := text_of(f"{site}/{name}"))
                for module in re.findall(r"(?:import |__import__\(['\"])(\w+)", text)[:8]:
                    texts += [text_of(f"{site}/{module}{end}") for end in (".py", "/__init__.py")]
            if "sitecustomize.py" in names:
                texts.append(text_of(f"{site}/sitecustomize.py"))
        return "\n".join(texts)

    @cached_property
    def _redirected(self) -> dict[str, str]:
        """Where setuptools' finders for editable installs send each name."""
        mappings = " ".join(re.findall(r"^MAPPING\b.*", self.hooks, re.MULTILINE))
        pairs = re.findall(r"'([\w.]+)': '([^'\0]+)'", mappings)
        return {name: path.replace("\\\\", "/") for name, path in pairs}

    def _search(self, name: str, child: str, folders: Iterable[str]) -> Module | None:
        portions = []
        for folder in folders:
            inside = f"{folder}/{child}"
            is_folder = child in self.listing(folder) and bool(self.listing(inside))
            if is_folder and (path := self._file(inside, "__init__")):
                return Module(name, path, (inside,))
            if path := self._file(folder, child):
                return Module(name, path)
            if is_folder:
                portions.append(inside)
        return Module(name, "", tuple(portions)) if portions else None

    def _file(self, folder: str, stem: str) -> str | None:
        names = self.listing(folder)
        if folder not in self._extensions:
            compiled = sorted(name for name in names if name.endswith((".so", ".pyd")))
            matches = filter(None, map(_EXTENSION.fullmatch, reversed(compiled)))
            self._extensions[folder] = {m[1]: m[0] for m in matches if m[2] in (None, self._tag)}
        for name in (self._extensions[folder].get(stem), f"{stem}.py", f"{stem}.pyc"):
            if name in names:
                return f"{folder}/{name}"
        return None
