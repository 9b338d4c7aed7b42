"""Loads and unloads modules, as Lmod or Tcl Environment Modules would."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from gpufleet_agent.variables.loaded_modules import Loaded, ModuleState
from gpufleet_agent.variables.modules.script import LoadError, NotUnderstoodError
from gpufleet_agent.variables.modules.search import Search, SiteChange

MAX_DEPTH = 32
# For one command.
MAX_MODULEFILES = 1000

# Follows a loaded module's file, in the mode "load" or "unload".
Follow = Callable[["Session", Loaded, str], Loaded]


class Session:
    """One `module` command, on its own copy of a shell's exported variables."""

    def __init__(
        self, values: dict[str, str], modules: ModuleState, is_lmod: bool, follow: Follow
    ) -> None:
        self.values, self.modules, self.is_lmod = values, modules, is_lmod
        # To see what a module provides although it cannot be loaded.
        self.goes_on_after_failure = False
        self._follow = follow
        self._loading: list[str] = []
        self._count = 0

    @property
    def search(self) -> Search:
        return Search(self.values, self.is_lmod, SiteChange(*self.modules.change))

    def loaded_as(self, name: str) -> Loaded | None:
        return next((one for one in reversed(self.modules.loaded) if one.is_called(name)), None)

    def load(self, name: str, *, by_hand: bool = True, is_optional: bool = False) -> None:
        try:
            self._load(name, by_hand, is_optional)
        except LoadError as error:
            if not self.goes_on_after_failure:
                raise
            self.modules.failures += (str(error),)

    def _load(self, name: str, by_hand: bool, is_optional: bool) -> None:
        found = self.search.find(name)
        present = self.loaded_as(found.name) if found else None
        # Any version meets a modulefile's need, but a command loads the default beside it.
        if self._loading or not found:
            present = present or self.loaded_as(name)
        if present and not self.is_lmod:
            index = self.modules.loaded.index(present)
            self.modules.loaded[index] = replace(present, by_hand=present.by_hand or by_hand)
            return
        if not found:
            if is_optional:
                return
            needer = f", which {self._loading[-1]} needs" if self._loading else ""
            raise LoadError(f"there is no module {name}{needer}")
        if found.name in self._loading:
            if self.is_lmod:
                raise NotUnderstoodError(f"{found.path} loads itself")
            return
        module = Loaded(found.name, found.path, name, by_hand)
        self.modules.seen += (module,)
        for other in list(self.modules.loaded):
            if self.is_lmod and other.short_name == module.short_name:
                self._unload(other)
            elif not self.is_lmod and any(map(module.is_called, other.conflicts)):
                raise LoadError(f"{module.name} conflicts with {other.name}")
        self.modules.loaded.append(self._evaluate(module, "load"))

    def _evaluate(self, module: Loaded, mode: str) -> Loaded:
        self._count += 1
        if len(self._loading) >= MAX_DEPTH or self._count > MAX_MODULEFILES:
            raise NotUnderstoodError(f"{module.path} needs too many modules to follow")
        self._loading.append(module.name)
        try:
            return self._follow(self, module, mode)
        finally:
            self._loading.pop()

    def unload(self, name: str, *, force: bool = False) -> None:
        if (module := self.loaded_as(name)) and (force or not module.is_sticky):
            if not self.is_lmod:
                for other in reversed(self._dependents(module)):
                    self.unload(other.name)
            self._unload(module)

    def _dependents(self, module: Loaded) -> list[Loaded]:
        return [other for other in self.modules.loaded if any(map(module.is_called, other.needs))]

    def _unload(self, module: Loaded) -> None:
        if module not in self.modules.loaded:
            return
        self.modules.loaded.remove(module)
        self._evaluate(module, "unload")
        for name in reversed(module.needs):
            needed = self.loaded_as(name)
            if needed and not needed.by_hand and not self._dependents(needed):
                self._unload(needed)

    def purge(self, *, force: bool = False) -> None:
        self.modules.inactive = ()
        for module in reversed(list(self.modules.loaded)):
            if force or not module.is_sticky:
                self._unload(module)

    def switch_off(self, old: str) -> None:
        if not (module := self.loaded_as(old)) and self.is_lmod:
            raise LoadError(f"{old} is not loaded")
        if module and not self.is_lmod and self._dependents(module):
            raise NotUnderstoodError(f"other modules depend on {module.name}")
        self.unload(old)

    def follow_hierarchy(self) -> None:
        """Load again the modules that a new MODULEPATH gives another file, as Lmod does."""
        for module in list(self.modules.loaded):
            found = self.search.find(module.asked)
            if module in self.modules.loaded and not (found and found.path == module.path):
                self._unload(module)
                if found:
                    self.load(module.asked, by_hand=module.by_hand)
                else:
                    self.modules.inactive += (module.asked,)
        waiting, self.modules.inactive = self.modules.inactive, ()
        for name in waiting:
            if not self.search.find(name):
                self.modules.inactive += (name,)
            elif not self.loaded_as(os.path.dirname(name) or name):
                self.load(name)

    def add_to_path(self, name: str, new: Sequence[str], delimiter: str, *, first: bool) -> None:
        entries = self._entries(name, delimiter)
        for entry in map(self._tidy, reversed(new) if first else new):
            if entry in entries:
                if name != "MODULEPATH" or self._loading:
                    self.modules.counts[name, entry] = self.modules.counts.get((name, entry), 1) + 1
                if not self.is_lmod:
                    continue
                entries.remove(entry)
            entries.insert(0 if first else len(entries), entry)
        self.values[name] = delimiter.join(entries)

    def remove_from_path(self, name: str, old: Sequence[str], delimiter: str) -> None:
        entries = self._entries(name, delimiter)
        for entry in map(self._tidy, old):
            if (count := self.modules.counts.pop((name, entry), 1)) > 1 and self._loading:
                self.modules.counts[name, entry] = count - 1
            else:
                entries = [other for other in entries if other != entry]
        self.set(name, delimiter.join(entries) or None)

    def set(self, name: str, value: str | None) -> None:
        if value is None:
            self.values.pop(name, None)
        else:
            self.values[name] = value

    def _entries(self, name: str, delimiter: str) -> list[str]:
        value = self.values.get(name)
        return [self._tidy(entry) for entry in value.split(delimiter)] if value else []

    def _tidy(self, entry: str) -> str:
        is_plain = self.is_lmod and entry.startswith("/") and ".." not in entry
        return os.path.normpath(entry) if is_plain else entry
