"""A quick search for compiled files that may not load, to choose those worth a full look.

It leaves out search paths and variables, so a doubt is no fault: the loader's replay decides.
"""

import os
from contextlib import suppress

from gpufleet_agent.environments.distributions.binaries import Outline
from gpufleet_agent.environments.distributions.inventory import Inventory
from gpufleet_agent.environments.distributions.survey import Survey
from gpufleet_agent.libraries.binary import Import
from gpufleet_agent.libraries.copies import SystemLibraries
from gpufleet_agent.libraries.symbols import SymbolFile
from gpufleet_agent.system import files


class LinkDoubts:
    def __init__(self, inventory: Inventory, host_root: str) -> None:
        self._system = SystemLibraries(host_root).or_this_machine()
        self._shipped = {os.path.basename(p) for r in inventory.records for p in r.binaries}
        # By the library folder of the environment, and by name.
        self._copies: dict[tuple[str, str], str | None] = {}
        self._answers: dict[tuple[str, tuple[Import, ...]], bool] = {}

    @property
    def libraries(self) -> set[str]:
        """The paths of the libraries that were relied on."""
        return set(filter(None, self._copies.values()))

    def among(self, survey: Survey) -> set[str]:
        """Return the files that want a library or a version, or that link one which does."""
        # conda's Python searches it before the system's folders.
        folder = os.path.dirname(os.path.dirname(survey.record.site))
        outlines = survey.outlines
        pending = [path for path, outline in outlines.items() if self._wants(outline, folder)]
        doubtful = set(pending)
        for path in pending:
            name = os.path.basename(path)
            users = [p for p, one in outlines.items() if name in one.needed and p not in doubtful]
            doubtful.update(users)
            pending += users
        return doubtful

    def _wants(self, outline: Outline, folder: str) -> bool:
        for name, versions in outline.versions.items():
            if name not in self._shipped:
                copy = self._copy(folder, name)
                if not (copy and self._has(copy, versions)):
                    return True
        return False

    def _copy(self, folder: str, name: str) -> str | None:
        if (folder, name) not in self._copies:
            paths = [f"{folder}/{name}", *self._system.paths_of(name)]
            self._copies[folder, name] = next(filter(files.is_file, paths), None)
        return self._copies[folder, name]

    def _has(self, copy: str, versions: tuple[Import, ...]) -> bool:
        if versions and (copy, versions) not in self._answers:
            self._answers[copy, versions] = False
            with suppress(OSError):
                wanted = frozenset(versions)
                self._answers[copy, versions] = SymbolFile(copy).exported(wanted) == wanted
        return not versions or self._answers[copy, versions]
