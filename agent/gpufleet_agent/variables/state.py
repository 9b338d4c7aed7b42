"""A shell's variables, where a value may be partly unknowable."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gpufleet_agent.environments.packages import installed_in
from gpufleet_agent.libraries.shared_object import is_relevant, may_be_cuda
from gpufleet_agent.system import files
from gpufleet_agent.variables.loaded_modules import ModuleState
from gpufleet_proto.variables import ALLOWED, SEARCH_PATHS, UNKNOWABLE, preloads_in

MAX_VALUE_CHARACTERS = 16 << 10
_HARMLESS_ENTRY: dict[str, Callable[[str], bool]] = {
    "LD_LIBRARY_PATH": lambda e: (
        UNKNOWABLE not in e and not any(map(is_relevant, files.names_in(e)))
    ),
    "LD_PRELOAD": lambda e: not any(map(may_be_cuda, preloads_in(e))),
    "PYTHONPATH": lambda e: UNKNOWABLE not in e and not installed_in(e),
}


@dataclass
class ShellState:
    values: dict[str, str]
    exported: set[str]
    doubts: list[str] = field(default_factory=list)
    modules: ModuleState = field(default_factory=ModuleState)

    def copy(self) -> "ShellState":
        return ShellState(dict(self.values), set(self.exported), modules=self.modules.copy())

    def environment(self) -> dict[str, str]:
        """Return the exported variables that may be reported."""
        return {n: self.values[n] for n in ALLOWED if n in self.exported and n in self.values}

    def export(self, variables: dict[str, str]) -> None:
        self.values.update(variables)
        self.exported.update(variables)

    def assign(self, name: str, value: str | None, *, certain: bool, where: str) -> None:
        """Set a variable, or unset it with None. An uncertain change makes it unknowable."""
        old = self.values.get(name)
        if value == old:
            return
        if value and len(value) > MAX_VALUE_CHARACTERS:
            value = UNKNOWABLE
        if not certain and not _only_adds_what_is_harmless(name, old, value):
            value = _either(old, value) if name in SEARCH_PATHS else UNKNOWABLE
        if value is None:
            self.values.pop(name)
            self.exported.discard(name)
            return
        self.values[name] = value.replace("\0", "")
        if name == "LD_LIBRARY_PATH" and value.count(UNKNOWABLE) > (old or "").count(UNKNOWABLE):
            self.doubts.append(f"{where} sets LD_LIBRARY_PATH in a way that only running can tell")

    def lose_track(self, reason: str) -> None:
        """Record that code which was not followed may have put anything on the search paths."""
        for name in ("LD_LIBRARY_PATH", "PATH"):
            self.export({name: _either(self.values.get(name), None)})
        self.doubts.append(reason)
        self.modules.is_incomplete = True


def _only_adds_what_is_harmless(name: str, old: str | None, new: str | None) -> bool:
    """Return True if a verdict would be the same with either value."""
    is_harmless = _HARMLESS_ENTRY.get(name)
    if not is_harmless or new is None:
        return False
    before, after = (list(filter(None, value.split(":"))) for value in (old or "", new))
    try:
        return [e for e in before if not is_harmless(e)] == [e for e in after if not is_harmless(e)]
    except OSError:
        return False


def _either(old: str | None, new: str | None) -> str:
    if not old:
        return UNKNOWABLE
    if new and new.startswith(f"{old}:"):
        return f"{old}:{UNKNOWABLE}"
    return old if old.startswith(f"{UNKNOWABLE}:") else f"{UNKNOWABLE}:{old}"
