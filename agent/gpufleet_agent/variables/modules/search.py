"""Finds the modulefile that a name stands for, as Lmod or Tcl Environment Modules would."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpufleet_agent.system import files
from gpufleet_agent.variables.modules import lua, tcl
from gpufleet_agent.variables.modules.script import (
    MAX_FILE_BYTES,
    Call,
    NotUnderstoodError,
    UnsupportedError,
    Value,
)
from gpufleet_proto.variables import UNKNOWABLE

MAX_NAME_DEPTH = 8
_MAGIC = "#%Module"
# Lmod's order of the words in a version. Any other word sorts by its letters.
_WORDS = {"pre": "c", "preview": "c", "rc": "c", "dev": "@", "-": "zfinal-", "-p": "zfinal-"}


class Modulefile(NamedTuple):
    name: str
    path: str


class SiteChange(NamedTuple):
    """A module that is taken to be removed, or to be the default of its name."""

    action: str = ""
    name: str = ""


def read(path: str) -> str:
    try:
        code = files.read_text(path, MAX_FILE_BYTES) or ""
        # Decoding drops it, but neither tool does.
        if code and files.read_start(path, len(BOM_UTF8)) == BOM_UTF8:
            raise NotUnderstoodError(f"{path} starts with a byte order mark")
    except OSError as error:
        raise NotUnderstoodError(files.reason(error)) from None
    return code


def follow(path: str, call: Call) -> dict[str, str]:
    """Follow a file in either language. Return its Tcl variables."""
    if not path.endswith(".lua"):
        return tcl.follow(read(path), path, call)
    lua.follow(read(path), path, call)
    return {}


def is_modulefile(path: str) -> bool:
    try:
        return files.is_file(path) and (
            path.endswith(".lua") or files.read_start(path, len(_MAGIC)) == _MAGIC.encode()
        )
    except OSError:
        return False


def modulefiles_in(root: str, name: str = "") -> Iterator[Modulefile]:
    """Yield what may be modulefiles under a folder of MODULEPATH, less the hidden ones."""
    for path in files.paths_in(f"{root}/{name}"):
        entry = os.path.basename(path)
        if not entry.startswith(".") and entry != "default" and not entry.endswith("~"):
            if not files.is_dir(path):
                yield Modulefile(name + entry.removesuffix(".lua"), path)
            elif name.count("/") < MAX_NAME_DEPTH and files.real_path(path) != files.real_path(
                root
            ):
                yield from modulefiles_in(root, f"{name}{entry}/")


@dataclass
class _Settings:
    """What the .modulerc and .version files on the way to a name say."""

    aliases: dict[str, str] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)

    def read(self, path: str, folder: str = "") -> None:
        def call(command: str, arguments: list[str]) -> Value:
            match [command, *arguments]:
                case ["module_version", target, *symbols]:
                    is_relative = target.startswith(("/", "./")) or "/" not in target
                    target = f"{folder}/{target.lstrip('./')}" if is_relative else target
                    self.aliases |= {f"{os.path.dirname(target)}/{s}": target for s in symbols}
                case ["module_alias", alias, target]:
                    self.aliases[alias] = target
                case ["hide_version", name]:
                    self.hidden.add(name)
                case _:
                    raise UnsupportedError
            return None

        if files.exists(path) and is_modulefile(path):
            if version := follow(path, call).get("ModulesVersion"):
                self.aliases[f"{folder}/default"] = f"{folder}/{version}"


class Search:
    def __init__(self, values: Mapping[str, str], is_lmod: bool, change: SiteChange) -> None:
        self._values, self._is_lmod, self._change = values, is_lmod, change
        self._roots = [root.rstrip("/") for root in values.get("MODULEPATH", "").split(":") if root]

    def find(self, name: str, depth: int = 0) -> Modulefile | None:
        if UNKNOWABLE in name or not re.fullmatch(r"[\w./][\w.+/-]*", name):
            raise NotUnderstoodError("a module's name cannot be told by reading")
        if depth > MAX_NAME_DEPTH:
            raise NotUnderstoodError(f"the aliases of {name} nest too deeply to follow")
        name = name.removesuffix("/default").rstrip("/")
        if name.startswith("/") and not self._is_lmod:
            return Modulefile(name, name) if files.exists(name) and is_modulefile(name) else None
        name = name.removesuffix(".lua") if self._is_lmod else name
        candidates: list[Modulefile] = []
        for root in self._roots:
            if UNKNOWABLE in root or not root.startswith("/"):
                raise NotUnderstoodError("MODULEPATH cannot be told by reading")
            if found := self._file(root, name):
                return found
            settings = self._settings(root, name)
            if name in settings.aliases:
                return self.find(settings.aliases[name], depth + 1)
            folder, versions = self._versions(root, name, settings)
            marked = self._marked(root, folder, settings) if versions else ""
            if marked and (folder == name or marked in versions):
                # Lmod passes over a default that is not there.
                if (found := self.find(marked, depth + 1)) or not self._is_lmod:
                    return found
            if versions:
                best = max(versions, key=self._order)
                found = self._file(root, best)
                # Only Lmod compares versions across MODULEPATH. To it a folder is another name.
                if not self._is_lmod:
                    return found or self.find(best, depth + 1)
                if found:
                    candidates.append(found)
                elif any(self._file(root, version) for version in versions):
                    raise NotUnderstoodError(f"{root}/{folder} has both versions and folders")
        return max(candidates, key=lambda found: self._order(found.name), default=None)

    def versions(self, name: str) -> list[str]:
        """Return the full names that a name without a version could come to stand for."""
        found = (self._versions(root, name, _Settings())[1] for root in self._roots)
        return sorted({full for names in found for full in names}, key=self._order, reverse=True)

    def _file(self, root: str, name: str) -> Modulefile | None:
        if self._change == ("remove", name):
            return None
        for path in [f"{root}/{name}.lua"] * self._is_lmod + [f"{root}/{name}"]:
            if files.record_fingerprint(path) == files.HIDDEN:
                raise NotUnderstoodError(f"{path} is out of reach")
            if files.is_file(path) and (self._is_lmod or not path.endswith(".lua")):
                if path.endswith(".lua") or read(path).startswith(_MAGIC):
                    return Modulefile(name, path)
        return None

    def _settings(self, root: str, name: str) -> _Settings:
        settings, values = _Settings(), self._values
        names = [".version", ".modulerc", *[".modulerc.lua"] * self._is_lmod]
        if not self._is_lmod:
            names.reverse()
        site = self._is_lmod and values.get("LMOD_MODULERCFILE", values.get("LMOD_MODULERC", ""))
        etc = f"{values.get('MODULESHOME', '')}/{'../' * self._is_lmod}etc/rc"
        parts = name.split("/")
        for count in range(len(parts) + 1):
            folder = "/".join(parts[:count])
            if files.is_dir(f"{root}/{folder}"):
                for file in names:
                    settings.read(os.path.join(root, folder, file), folder)
        shared = _Settings()
        for path in (site or values.get("MODULERCFILE") or f"{etc}:{etc}.lua").split(":"):
            shared.read(path)
        for file in (".modulerc", *[".modulerc.lua"] * self._is_lmod):
            shared.read(f"{values.get('HOME', '')}/{file}")
        link = f"{root}/{name}/default"
        if self._is_lmod and files.is_there(link) and os.path.islink(link):
            version = os.path.basename(files.real_path(link)).removesuffix(".lua")
            settings.aliases[f"{name}/default"] = f"{name}/{version}"
        # The site's and the user's choices come before the folder's only in Lmod.
        first, last = (settings, shared) if self._is_lmod else (shared, settings)
        return _Settings(first.aliases | last.aliases, first.hidden | last.hidden)

    def _marked(self, root: str, folder: str, settings: _Settings) -> str:
        if self._change.action == "default" and os.path.dirname(self._change.name) == folder:
            return self._change.name
        link = f"{root}/{folder}/default"
        by_file = ""
        if files.is_there(link):
            version = os.path.basename(files.real_path(link)).removesuffix(".lua")
            if version == "default":
                raise NotUnderstoodError(f"{link} is no link to a version")
            by_file = f"{folder}/{version}"
        return settings.aliases.get(f"{folder}/default", by_file)

    def _versions(self, root: str, name: str, settings: _Settings) -> tuple[str, list[str]]:
        """Return a name's folder and versions. "cuda/12" stands for 12.1 and 12.4."""
        folder, start = (name, "") if files.is_dir(f"{root}/{name}") else os.path.split(name)
        try:
            entries = files.names_in(f"{root}/{folder}") if folder else []
        except OSError as error:
            raise NotUnderstoodError(files.reason(error)) from None
        pattern = re.escape(start) + (r"[-+_.=]" if self._is_lmod else r"\.") if start else r"[^.]"
        names = {
            f"{folder}/{entry.removesuffix('.lua')}"
            for entry in entries
            if re.match(pattern, entry) and entry != "default" and not entry.endswith("~")
        }
        return folder, [
            full
            for full in sorted(names - settings.hidden)
            if self._file(root, full) or files.paths_in(f"{root}/{full}")
        ]

    def _order(self, name: str) -> list[tuple[int, int, str]]:
        version = os.path.basename(name).lower()
        if not self._is_lmod:
            # Tcl's `lsort -dictionary`.
            parts = re.findall(r"[0-9]{1,18}|.", version)
            return [(48, int(p), "") if p[0] in "0123456789" else (ord(p), 0, "") for p in parts]
        order: list[tuple[int, int, str]] = []
        for part in [*re.findall(r"[0-9]{1,18}|-p(?![a-z])|[a-z]+|-", version), "zfinal"]:
            if part.isdigit():
                order.append((1, int(part), ""))
                continue
            word = _WORDS.get(part, part)
            while order and word < "zfinal" and order[-1] == (0, 0, "zfinal-"):
                order.pop()
            while order and order[-1] == (1, 0, ""):
                order.pop()
            order.append((0, 0, word))
        return order
