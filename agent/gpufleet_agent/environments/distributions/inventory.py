"""All of an environment's distributions, and which of them owns a file."""

import re
from collections import defaultdict
from collections.abc import Sequence

from gpufleet_agent.environments.distributions.finder import Finder, Module
from gpufleet_agent.environments.distributions.records import Record, records_in

# Left in site-packages by careless packaging. Nobody imports them.
_STRAY = re.compile(
    r"benchmarks?|build|ci|conftest|demos?|dev|docs?|examples?|experiments|notebooks|samples"
    r"|scripts?|setup|src|tests?|testing|third_party|tools|tutorials"
)
_MAX_DISTRIBUTIONS = 5000


class Inventory:
    def __init__(self, sites: Sequence[str], python: str) -> None:
        """`sites` are in Python's order. `python` is "3.11"."""
        self.python = python
        self.finder = Finder(sites, python)
        self.records: list[Record] = []
        self.errors: dict[str, OSError] = {}
        for site in sites:
            try:
                self._add(records_in(site), site)
            except OSError as error:
                self.errors[site] = error
        self.by_name = {record.name: record for record in reversed(self.records)}
        self._by_import_name: dict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            for name in record.import_names:
                self._by_import_name[name].append(record)

    def providers(self, module: str) -> list[Record]:
        """Return the distributions that install something under a module's top-level name."""
        return self._by_import_name.get(module.partition(".")[0], [])

    def owner(self, module: Module) -> Record | None:
        candidates = self.providers(module.name)
        if len(candidates) == 1:
            return candidates[0]
        return next((record for record in candidates if record.has(module.path)), None)

    def roots(self, record: Record) -> list[str]:
        """Return the modules that importing a distribution means."""
        names = [name for name in record.import_names if not _STRAY.fullmatch(name)]
        wanted = record.name.replace("-", "_")
        own = [name for name in names if name.lower() == wanted]
        own = own or [name for name in names if f"_{name.lower()}_" in f"_{wanted}_"]
        names = own or [name for name in names if name[0] != "_"]
        return [root for name in names[:16] for root in self._packages_under(name, record)][:16]

    def _packages_under(self, name: str, record: Record) -> list[str]:
        """Return `name`, or for a namespace package the distribution's package in it."""
        module = self.finder.find(name)
        if module and module.path:
            # A copy in an earlier site is another distribution's.
            return [name] if record.has(module.path) else []
        start = f"{record.site}/{name}/"
        inside = [p.removeprefix(start) for p in record.sources if p.startswith(start)]
        packages = [path.split("/")[:-1] for path in inside if path.endswith("/__init__.py")]
        named = [parts for parts in packages if parts and parts[-1] in record.name.split("-")]
        return [".".join([name, *min(named, key=len)])] if named else []

    def _add(self, records: list[Record], site: str) -> None:
        if len(self.records) + len(records) > _MAX_DISTRIBUTIONS:
            raise OSError(f"{site} is past the {_MAX_DISTRIBUTIONS:,} distributions that are read")
        editable = {record.name for record in self.records if record.is_editable}
        for record in records:
            # An editable install leaves a second record in its source folder.
            if record.name in editable:
                continue
            self.records.append(record)
            if record.is_editable or not record.rows:
                self._list_files(record)

    def _list_files(self, record: Record) -> None:
        try:
            names = [name for name in record.import_names[:16] if not _STRAY.fullmatch(name)]
            found = [path for name in names for path in self.finder.files_of(name)]
        except OSError as error:
            record.error = error
        else:
            record.rows = [f"{path},," for path in found]
