"""Which modules a shell has loaded."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Loaded:
    name: str
    path: str
    # The name that it was loaded by, which may leave out the version.
    asked: str
    # It stays when the modules that depend on it go.
    by_hand: bool = True
    needs: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    family: str = ""
    is_sticky: bool = False

    @property
    def short_name(self) -> str:
        return os.path.dirname(self.name) or self.name

    def is_called(self, name: str) -> bool:
        return name == self.asked or f"{self.name}/".startswith(f"{name.rstrip('/')}/")


@dataclass
class ModuleState:
    loaded: list[Loaded] = field(default_factory=list)
    # By variable and entry, how many times a path has been given it, if more than once.
    counts: dict[tuple[str, str], int] = field(default_factory=dict)
    # By variable, the values that `pushenv` has covered.
    covered: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    # The names that Lmod loads again once MODULEPATH has them.
    inactive: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    # A command was not followed, so more may be loaded.
    is_incomplete: bool = False
    # As in SiteChange.
    change: tuple[str, str] = ("", "")
    # Every module that a command has loaded, even if it has gone since.
    seen: tuple[Loaded, ...] = ()

    def copy(self) -> "ModuleState":
        return replace(
            self, loaded=list(self.loaded), counts=dict(self.counts), covered=dict(self.covered)
        )

    def inherit(self, variables: Mapping[str, str]) -> None:
        """Take over what the caller's shell has loaded."""
        names, paths = (variables.get(n, "").split(":") for n in ("LOADEDMODULES", "_LMFILES_"))
        self.loaded = [Loaded(n, path, n) for n, path in zip(names, paths, strict=False) if n]
        for name, value in variables.items():
            variable = name.removeprefix("__LMOD_REF_COUNT_").removeprefix("__MODULES_SHARE_")
            parts = value.replace(";", ":").split(":") if variable != name else []
            for entry, count in zip(parts[::2], parts[1::2], strict=False):
                if count.isdecimal():
                    self.counts[variable, entry] = int(count[:9])
