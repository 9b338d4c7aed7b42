"""Chooses the distributions to report, and fills in their facts."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpufleet_agent.environments.distributions.binaries import gpu_code_of, numpy_abi_of
from gpufleet_agent.environments.distributions.deadline import Deadline
from gpufleet_agent.environments.distributions.import_graph import ImportGraph, Missing
from gpufleet_agent.environments.distributions.inventory import Inventory
from gpufleet_agent.environments.distributions.link_doubts import LinkDoubts
from gpufleet_agent.environments.distributions.records import Record
from gpufleet_agent.environments.distributions.statements import Reach
from gpufleet_agent.environments.distributions.survey import Survey, declared_name
from gpufleet_agent.environments.packages import is_relevant, without_repeats
from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.libraries.library import read_library
from gpufleet_agent.system import files, paths
from gpufleet_common.watched_packages import CAN_FAIL
from gpufleet_proto.facts_pb2 import (
    CompiledModule,
    Distribution,
    MissingImport,
    Package,
    Probe,
)

MAX_MODULES = 256
_MAX_ALTERED_FILES = 8
_MAX_DOUBTFUL_MODULES = 4
_MAX_NAMES = 32
_NAMES_A_FRAMEWORK = re.compile(r"torch|tensorflow|jax|(?:^|-)tf(?:-|$)")
_USES = {
    None: CompiledModule.ON_DEMAND,
    Reach.GUARDED: CompiledModule.GUARDED,
    Reach.LIKELY: CompiledModule.REQUIRED,
    Reach.CERTAIN: CompiledModule.REQUIRED,
}
_SUREST_FIRST = (CompiledModule.REQUIRED, CompiledModule.GUARDED, CompiledModule.ON_DEMAND)


class Selection:
    """Python code is read only for what uses a GPU, and for what shows a sign of trouble."""

    def __init__(self, sites: Sequence[SiteFolder], python: str, host_root: str) -> None:
        self._deadline = Deadline()
        self.inventory = Inventory([site.slashed_path for site in sites], python)
        self.links = LinkDoubts(self.inventory, host_root)
        self._builds = {build.framework for site in sites for build in site.facts.builds}
        versions = [p.version for site in sites for p in site.facts.packages if p.name == "numpy"]
        self._numpy = tuple(map(int, re.findall(r"\d+", versions[0])[:2])) if versions else ()
        self._surveys = {r: Survey(r, self.inventory) for r in self.inventory.records}
        self._errors = {record: record.error for record in self._surveys if record.error}
        self._for_gpu: set[Record] = set()
        self._suspects: set[Record] = set()
        self._numpy_misfits: dict[Record, list[str]] = {}
        self._doubtful: dict[Record, set[str]] = {}
        self._graphs: dict[Record, ImportGraph] = {}
        # What any distribution's import is sure to reach: `import PIL` loads no compiled code.
        self._certain: set[str] = set()

    def read(self) -> list[tuple[Record, Distribution]]:
        for record, survey in self._surveys.items():
            with self._reading(record):
                self._look_at(survey)
        self._suspect_dependents()
        for record, survey in self._surveys.items():
            is_addon = record in self._for_gpu and not survey.is_framework
            if (is_addon or record in self._suspects) and not survey.is_nvidia_library:
                with self._reading(record):
                    graph = ImportGraph(record, self.inventory, self._suspects, self._deadline)
                    self._graphs[record] = graph
                    graph.follow()
                    self._certain.update(p for p, r in graph.reached.items() if r == Reach.CERTAIN)
        listed = {}
        for record in self._surveys:
            if record in self._for_gpu or record in self._suspects or record in self._errors:
                listed[record] = self._facts(record)
        listed = {
            record: facts for record, facts in listed.items() if self._is_listed(record, facts)
        }
        for record in listed.keys() & self._graphs.keys():
            imported = {*self._graphs[record].imports, *self._required_misfits(record)}
            listed[record].imports.extend(sorted(other.name for other in imported & listed.keys()))
        return list(listed.items())

    def _required_misfits(self, record: Record) -> list[Record]:
        """Return a framework's requirements that were built for another NumPy.

        It may import them late or under `try`, but Cython's ValueError passes `except ImportError`.
        """
        if not self._surveys[record].is_framework:
            return []
        names = {required.name for required in record.requirements if not required.is_extra}
        return [r for r, misfits in self._numpy_misfits.items() if misfits and r.name in names]

    @contextmanager
    def _reading(self, record: Record) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._errors.setdefault(record, error)

    def _look_at(self, survey: Survey) -> None:
        record = survey.record
        self._deadline.check()
        if self._may_use_gpu(survey):
            self._for_gpu.add(record)
        is_damaged = any(not file.HasField("written_by") for file in survey.altered.values())
        if record in self._for_gpu or is_damaged:
            survey.add_altered_sources()
            is_damaged = bool(survey.altered)
        for path, file in survey.altered.items():
            if not file.HasField("bytes"):
                self.inventory.finder.assume_there(path)
        is_checked = record.binaries and record.name != "numpy" and not survey.is_read_elsewhere
        if self._numpy and is_checked and (record in self._for_gpu or survey.may_use_numpy):
            self._numpy_misfits[record] = survey.numpy_misfits(self._numpy)
        for path in survey.stranded:
            self.inventory.finder.assume_there(path)
        if not survey.is_read_elsewhere:
            self._doubtful[record] = self.links.among(survey)
        breaks_a_pin = survey.is_framework and survey.breaks_a_pin()
        may_not_load = self._numpy_misfits.get(record) or self._doubtful.get(record)
        if is_damaged or survey.unmet or breaks_a_pin or survey.stranded or may_not_load:
            self._suspects.add(record)

    def _may_use_gpu(self, survey: Survey) -> bool:
        name = survey.record.name
        if survey.declared or survey.is_nvidia_library or name in CAN_FAIL:
            return True
        if self._builds.intersection(survey.required_packages()) or _NAMES_A_FRAMEWORK.search(name):
            return True
        # Keras runs on a framework that it does not require.
        if any(r.name == "keras" and not r.is_extra for r in survey.record.requirements):
            return True
        # Its files may now be those of a build for the CPU.
        return survey.uses_gpu or bool(survey.altered and re.search(r"-(?:gpu|cu)", name))

    def _suspect_dependents(self) -> None:
        """Add what requires a suspect, so that an import is followed all the way to it."""
        names = {record.name for record in self._suspects}
        while names:
            dependents = [
                record
                for record in self._surveys
                if record not in self._suspects
                and any(r.name in names and not r.is_extra for r in record.requirements)
            ]
            self._suspects.update(dependents)
            names = {record.name for record in dependents}

    def _is_listed(self, record: Record, facts: Distribution) -> bool:
        survey = self._surveys[record]
        if facts.altered_files or facts.missing_imports or facts.probe.state != Probe.READ:
            return True
        if survey.is_read_elsewhere:
            # Listed for `imports`, which tells whose verdict another's fault belongs to.
            return record in self._graphs or record.name in CAN_FAIL
        is_addon = bool(self._builds.intersection(facts.frameworks))
        return bool(survey.declared or facts.modules or is_addon or record.name in CAN_FAIL)

    def _facts(self, record: Record) -> Distribution:
        survey, graph = self._surveys[record], self._graphs.get(record)
        facts = Distribution(package=record.package, import_names=record.import_names[:_MAX_NAMES])
        stated = [r for r in record.requirements if record.name in CAN_FAIL or not r.is_extra]
        requires = without_repeats(r.text for r in stated if is_relevant(r.name))
        facts.package.requires.extend(requires[: 2 * _MAX_NAMES])
        if survey.is_nvidia_library:
            facts.frameworks.extend(self._users_of(record))
        with self._reading(record):
            imported = [declared_name(other.name) for other in graph.imports] if graph else []
            linked = survey.linked_packages if survey.uses_gpu and not survey.declared else []
            # As tensorflow-probability, which requires TensorFlow only in an extra.
            named = [n for n in survey.required_packages(with_extras=True) if n in record.name]
            frameworks = dict.fromkeys([*linked, *imported, *survey.required_packages(), *named])
            facts.frameworks.extend(name for name in frameworks if name and name != survey.declared)
            uses = _uses(survey, graph, self._certain)
            self._add_altered_files(facts, survey, uses)
            facts.missing_imports.extend(_stranded_modules(survey, uses))
            facts.missing_imports.extend(self._missing_imports(record))
            if not survey.is_read_elsewhere:
                self._add_modules(facts, survey, uses)
        error = self._errors.get(record)
        facts.probe.CopyFrom(files.unreadable(error) if error else files.read())
        return facts

    def _users_of(self, library: Record) -> list[str]:
        """Return the installed packages that may load one of NVIDIA's, its dependents first."""
        dependents = [
            survey.declared
            for survey in self._surveys.values()
            if any(required.name == library.name for required in survey.record.requirements)
        ]
        return sorted(self._builds, key=lambda name: (name not in dependents, name))

    def _add_altered_files(
        self, facts: Distribution, survey: Survey, uses: dict[str, Reach]
    ) -> None:
        for path, file in survey.altered.items():
            file.use, file.path = _USES[uses.get(path)], paths.tidy(path)
        is_for_gpu = survey.record in self._for_gpu
        matter = [
            file
            for path, file in survey.altered.items()
            if (is_for_gpu and path in survey.record.binaries)
            or (path in uses and not file.HasField("written_by"))
        ]
        matter.sort(key=lambda file: (_SUREST_FIRST.index(file.use), -file.recorded_bytes))
        facts.altered_files.extend(matter[:_MAX_ALTERED_FILES])

    def _add_modules(self, facts: Distribution, survey: Survey, uses: dict[str, Reach]) -> None:
        record, outlines = survey.record, survey.outlines
        chosen = []
        if survey.declared or survey.uses_gpu or record.name in CAN_FAIL:
            needed = {name.lower() for outline in outlines.values() for name in outline.needed}
            opened = self._graphs[record].reached if record in self._graphs else {}
            for path in dict.fromkeys([*(path for path in uses if path in outlines), *outlines]):
                is_bundled = path not in opened and os.path.basename(path).lower() in needed
                if outlines[path].has_gpu_code or (
                    not is_bundled and (path in uses or survey.is_for_gpu(path))
                ):
                    chosen.append(path)
        else:
            doubtful = self._doubtful.get(record, set()) & self._certain
            chosen = [path for path in uses if path in doubtful][:_MAX_DOUBTFUL_MODULES]
        # One misfit shows the fault. SciPy has none that `import scipy` loads.
        misfit = max(self._numpy_misfits.get(record, ()), key=lambda p: uses.get(p, 0), default="")
        is_unreached = misfit and misfit not in uses
        # Beside modules that fit, it is a spare, such as h5py's for NumPy 2's strings.
        if is_unreached and (not survey.needs_numpy or survey.has_module_for(self._numpy)):
            misfit = ""
        for path in filter(None, dict.fromkeys([*chosen, misfit])):
            if len(facts.modules) == MAX_MODULES:
                raise OSError(f"it has more than {MAX_MODULES} compiled modules that use a GPU")
            if library := read_library(paths.tidy(path)):
                module = facts.modules.add(library=library, use=_USES[uses.get(path)])
                module.gpu_code.CopyFrom(gpu_code_of(path))
                if (path in uses or path == misfit) and (abi := numpy_abi_of(path)):
                    module.MergeFrom(CompiledModule(numpy_major=abi.major, oldest_numpy=abi.oldest))

    def _missing_imports(self, record: Record) -> Iterator[MissingImport]:
        for missing in self._graphs[record].missing if record in self._graphs else ():
            importer = next((r for r in self._graphs if r.has(missing.path)), record)
            if importer is record or record.has(missing.path):
                if self._is_reported(record, missing):
                    yield self._missing_import(missing, record)
            elif record in self._for_gpu and not (
                missing in self._graphs[importer].missing and self._is_reported(importer, missing)
            ):
                yield self._missing_import(missing, importer)

    def _is_reported(self, record: Record, missing: Missing) -> bool:
        """Of a distribution with no GPU use, only a lack of what it requires is reported."""
        is_top_level = not (missing.name or "." in missing.module)
        return record in self._for_gpu or bool(is_top_level and self._surveys[record].unmet)

    def _missing_import(self, missing: Missing, importer: Record) -> MissingImport:
        facts = MissingImport(
            module=missing.module, name=missing.name, path=paths.tidy(missing.path)
        )
        facts.unmet_requirements.extend(self._surveys[importer].unmet[:_MAX_NAMES])
        above = missing.module if missing.name else missing.module.rpartition(".")[0]
        module = self.inventory.finder.find(above) if above else None
        if module and module.path and (provider := self.inventory.owner(module)):
            facts.provider.CopyFrom(Package(name=provider.name, version=provider.package.version))
            on_it = [r for r in importer.requirements if r.name == provider.name]
            facts.provider_requirements.extend([r.text for r in on_it if not r.is_extra][:4])
        return facts


def _stranded_modules(survey: Survey, uses: dict[str, Reach]) -> Iterator[MissingImport]:
    """Yield the first module that an import needs, and that is there for another Python only."""
    for untagged in [path for path in survey.stranded if uses.get(path) == Reach.CERTAIN][:1]:
        path, python = survey.stranded[untagged]
        module = untagged.removeprefix(f"{survey.record.site}/").partition(".")[0].replace("/", ".")
        yield MissingImport(module=module, path=paths.tidy(path), built_for_python=python)


def _uses(survey: Survey, graph: ImportGraph | None, certain: set[str]) -> dict[str, Reach]:
    """Return how an import reaches each file, the libraries that its modules link included."""
    if not graph:
        return {}
    uses = dict(graph.reached)
    own = (*survey.record.binaries, *survey.altered, *survey.stranded)
    uses.update({path: Reach.CERTAIN for path in own if path in certain})
    by_name = {os.path.basename(path).lower(): path for path in survey.record.binaries}
    pending = [path for path in uses if path in survey.record.binaries]
    for path in pending:
        for name in survey.outlines[path].needed if path in survey.outlines else ():
            if (linked := by_name.get(name.lower())) and uses.get(linked, 0) < uses[path]:
                uses[linked] = uses[path]
                pending.append(linked)
    return uses
