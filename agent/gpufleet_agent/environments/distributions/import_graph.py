"""Follows what importing a distribution runs, to learn what it loads and what it lacks."""

from collections import deque
from collections.abc import Collection
from typing import BinaryIO, NamedTuple

from gpufleet_agent.environments.distributions import absence
from gpufleet_agent.environments.distributions.deadline import Deadline
from gpufleet_agent.environments.distributions.finder import Module
from gpufleet_agent.environments.distributions.inventory import Inventory
from gpufleet_agent.environments.distributions.opened_libraries import may_open, opened_by, stem_of
from gpufleet_agent.environments.distributions.records import Record
from gpufleet_agent.environments.distributions.statements import Import, Reach, imports_in
from gpufleet_agent.libraries.file_cache import read_once
from gpufleet_agent.system import files

_MAX_FILES = 10_000
_MAX_MISSING = 8


class Missing(NamedTuple):
    module: str
    # Set if the module is there and lacks this.
    name: str | None
    # The file with the import.
    path: str


class _Source(NamedTuple):
    imports: list[Import]
    may_open_libraries: bool


def _read_source(file: BinaryIO) -> _Source:
    content = files.start_of(file, absence.MAX_SOURCE_BYTES)
    # Latin-1 is the quickest to decode, and only ASCII matters.
    text = content.removeprefix(b"\xef\xbb\xbf").decode("latin-1")
    return _Source(imports_in(text), may_open(text))


_source_of = read_once(_read_source)


class ImportGraph:
    """Raises OSError if a file that the import runs cannot be read, or at a limit."""

    def __init__(
        self, record: Record, inventory: Inventory, entered: Collection[Record], deadline: Deadline
    ) -> None:
        """Of other distributions, only the files of those in `entered` are followed."""
        self._record, self._inventory, self._entered = record, inventory, entered
        self._finder, self._deadline = inventory.finder, deadline
        self._binaries = {
            stem_of(path): path
            for path in record.binaries
            if ".libs/" not in path and not self._finder.is_for_another_python(path)
        }
        # By path, in the order reached. LIKELY is only for compiled modules.
        self.reached: dict[str, Reach] = {}
        # The other distributions that it cannot be imported without.
        self.imports: dict[Record, None] = {}
        self.missing: list[Missing] = []
        self._unresolved: dict[tuple[str, str | None], tuple[Module, Record]] = {}
        self._pending: deque[tuple[Module, Record, Reach]] = deque()

    def follow(self) -> None:
        for root in self._inventory.roots(self._record):
            self._import(root, Reach.CERTAIN, None)
        while self._pending:
            if len(self.reached) > _MAX_FILES:
                raise OSError(f"importing it runs more than {_MAX_FILES:,} files")
            self._deadline.check()
            self._run(*self._pending.popleft())
        if self._inventory.python.startswith("3."):
            self._confirm_missing()

    def _run(self, module: Module, owner: Record, reach: Reach) -> None:
        try:
            source = _source_of(module.path)
        except FileNotFoundError:
            return
        for statement in source.imports:
            name = module.absolute(statement.module)
            if name and name.partition(".")[0] not in self._finder.standard:
                self._statement(name, statement.names, min(reach, statement.reach), (module, owner))
        if source.may_open_libraries and owner is self._record and self._binaries:
            for path, how in opened_by(absence.source_of(module.path), self._binaries).items():
                self._note(path, min(reach, how))

    def _statement(
        self, name: str, names: tuple[str, ...], reach: Reach, origin: tuple[Module, Record]
    ) -> None:
        if reach < Reach.CERTAIN and self._record not in self._inventory.providers(name):
            return
        if not (target := self._import(name, reach, origin)):
            return
        is_own = self._inventory.owner(target) is origin[1]
        for child in names:
            if target.folders and self._finder.find(f"{name}.{child}"):
                self._import(f"{name}.{child}", reach, origin)
            elif reach == Reach.CERTAIN and not is_own:
                self._unresolved.setdefault((name, child), origin)

    def _import(
        self, name: str, reach: Reach, origin: tuple[Module, Record] | None
    ) -> Module | None:
        """Reach a module and the packages above it."""
        parts, module = name.split("."), None
        for count in range(1, len(parts) + 1):
            if not (module := self._finder.find(prefix := ".".join(parts[:count]))):
                if origin and reach == Reach.CERTAIN:
                    self._unresolved.setdefault((prefix, None), origin)
                return None
            if module.path and self.reached.get(module.path, 0) < reach:
                self._enter(module, reach)
        return module

    def _enter(self, module: Module, reach: Reach) -> None:
        owner = self._record if self._record.has(module.path) else self._inventory.owner(module)
        if owner is None or (module.is_source and reach == Reach.LIKELY):
            return
        if owner is not self._record:
            if reach < Reach.CERTAIN:
                return
            self.imports[owner] = None
        self._note(module.path, reach)
        if module.is_source and (owner is self._record or owner in self._entered):
            self._pending.append((module, owner, reach))

    def _note(self, path: str, reach: Reach) -> None:
        self.reached[path] = max(reach, self.reached.get(path, reach))

    def _confirm_missing(self) -> None:
        inventory = self._inventory
        for (name, attribute), (importer, owner) in self._unresolved.items():
            self._deadline.check()
            if absence.is_redirected(name, inventory):
                continue
            parent, _, child = name.rpartition(".")
            if attribute and (module := self._finder.find(name)):
                is_missing = absence.lacks_name(module, attribute, inventory)
            elif parent and (module := self._finder.find(parent)):
                is_missing = absence.lacks_submodule(module, child, inventory)
            else:
                ran = [path for path in self.reached if path in owner.sources]
                is_missing = absence.lacks_top_level(name, owner, ran, inventory)
            if is_missing and files.is_file(importer.path):
                self.missing.append(Missing(name, attribute, importer.path))
                if len(self.missing) == _MAX_MISSING:
                    return
