"""What each command of a modulefile does, when its module is loaded or unloaded."""

import os
from dataclasses import replace

from gpufleet_agent.system import files
from gpufleet_agent.variables.loaded_modules import Loaded
from gpufleet_agent.variables.modules import search
from gpufleet_agent.variables.modules.script import (
    LoadError,
    UnsupportedError,
    Value,
    bounded,
    known,
)
from gpufleet_agent.variables.modules.session import Session

_ON_MODULES = {"load", "try_load", "always_load", "load_any", "depends_on", "unload", "conflict"}
_ON_MODULES |= {"prereq", "prereq_any", "family"}


def follow(session: Session, module: Loaded, mode: str, *, alone: bool = False) -> Loaded:
    """Return the module with what its file declares. `alone` leaves other modules out."""
    commands = _Commands(session, module, mode == "load", alone)
    search.follow(module.path, commands.call)
    for name in commands.unset_at_end:
        session.set(name, None)
    return commands.module


class _Commands:
    def __init__(self, session: Session, module: Loaded, loads: bool, alone: bool) -> None:
        self._session, self.module, self._loads, self._alone = session, module, loads, alone
        # Later lines may read them, even as the module is unloaded.
        self.unset_at_end: list[str] = []

    def call(self, command: str, arguments: list[str]) -> Value:
        session = self._session
        match [command, *arguments]:
            case ["setenv", name, value]:
                session.set(known(name), value)
                self.unset_at_end += [] if self._loads else [name]
            case ["unsetenv", name, *restored]:
                if self._loads or restored:
                    session.set(known(name), None if self._loads else restored[0])
            case ["pushenv", name, value]:
                self._push(known(name), value)
            case ["prepend_path" | "append_path" | "remove_path", name, value, *rest]:
                if rest[1:] or rest == [""]:
                    raise UnsupportedError
                self._change_path(command, known(name), value, rest[0] if rest else ":")
            case ["add_property", *words]:
                self.module = replace(
                    self.module, is_sticky=self.module.is_sticky or "sticky" in words
                )
            case ["LmodError", *_]:
                if self._loads and not self._alone:
                    raise LoadError(f"{self.module.name} refuses to be loaded")
            case _ if command in _ON_MODULES:
                if any(known(name).startswith("-") for name in arguments):
                    raise UnsupportedError
                if not self._alone:
                    (self._on_load if self._loads else self._on_unload)(command, arguments)
            case _:
                return self._question(command, arguments)
        return None

    def _question(self, command: str, arguments: list[str]) -> Value:
        session, module = self._session, self.module
        match [command, *arguments]:
            case ["getenv", name]:
                return session.values.get(known(name))
            case ["isloaded", name]:
                return session.loaded_as(known(name)) is not None
            case ["isDir" | "isFile", path] if not path.startswith((".", "~")):
                is_there = known(path).startswith("/") and files.exists(path)
                return is_there and (files.is_dir if command == "isDir" else files.is_file)(path)
            case ["mode"]:
                return "load" if self._loads else "unload"
            case ["myModuleFullName"]:
                return module.name
            case ["myModuleName"]:
                return module.short_name
            case ["myModuleVersion"]:
                return os.path.basename(module.name) if "/" in module.name else ""
            case ["myFileName"]:
                return module.path
            case ["LmodVersion"] if "LMOD_VERSION" in session.values:
                return session.values["LMOD_VERSION"]
        raise UnsupportedError

    def _push(self, name: str, value: str) -> None:
        covered = self._session.modules.covered
        if self._loads:
            covered[name] = (*covered.get(name, ()), self._session.values.get(name))
            self._session.set(name, value)
        elif covered.get(name):
            self._session.set(name, covered[name][-1])
            covered[name] = covered[name][:-1]
        else:
            raise UnsupportedError

    def _change_path(self, command: str, name: str, value: str, delimiter: str) -> None:
        entries = value.split(delimiter)
        if command != "remove_path" and self._loads:
            self._session.add_to_path(name, entries, delimiter, first=command == "prepend_path")
            bounded(self._session.values[name] if name == "MODULEPATH" else "")
        elif command != "remove_path" or self._loads or self._session.is_lmod:
            self._session.remove_from_path(name, entries, delimiter)

    def _on_load(self, command: str, names: list[str]) -> None:
        session, module = self._session, self.module
        present = [name for name in names if session.loaded_as(name)]
        match command:
            case "conflict":
                if other := next(filter(None, map(session.loaded_as, present)), None):
                    raise LoadError(f"{module.name} conflicts with {other.name}")
                self.module = replace(module, conflicts=(*module.conflicts, *names))
            case "family":
                for other in [one for one in session.modules.loaded if [one.family] == names]:
                    if not session.is_lmod:
                        raise LoadError(f"{module.name} conflicts with {other.name}")
                    session.unload(other.name, force=True)
                self.module = replace(module, family="".join(names))
            case "unload":
                for name in names:
                    session.unload(name)
            case "prereq" | "prereq_any" if session.is_lmod:
                if len(present) < (len(names) if command == "prereq" else 1):
                    raise LoadError(f"{module.name} needs {' '.join(names)} to be loaded first")
            case "prereq_any" | "load_any":
                available = present or list(filter(session.search.find, names)) or names
                self._on_load("load", available[:1])
            case _:
                counts = command == "depends_on" or not session.is_lmod
                for name in names:
                    if not (command == "depends_on" and session.loaded_as(name)):
                        by_hand = not counts or command == "always_load"
                        session.load(name, by_hand=by_hand, is_optional=command == "try_load")
                if counts:
                    self.module = replace(module, needs=(*module.needs, *names))

    def _on_unload(self, command: str, names: list[str]) -> None:
        if self._session.is_lmod and command in ("load", "try_load", "load_any"):
            for name in names:
                self._session.unload(name)
