"""Works out what activation would give if a module were removed, made the default, or loaded."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from gpufleet_agent.libraries.shared_object import may_be_cuda
from gpufleet_agent.system import files
from gpufleet_agent.variables.modules import command, search
from gpufleet_agent.variables.modules.available import MAX_MODULEFILES, own_folders
from gpufleet_agent.variables.modules.script import NotUnderstoodError
from gpufleet_agent.variables.modules.search import Modulefile, SiteChange
from gpufleet_agent.variables.sources import source_of
from gpufleet_agent.variables.state import ShellState
from gpufleet_proto.facts_pb2 import ModuleOutcome, Modules, VariableSource
from gpufleet_proto.variables import folders_in

MAX_SITE_CHANGES = 24
MAX_RELOADED = 600
MAX_OFFERED = 24
MAX_TRIED = 200
MAX_LISTED = 300
_LIKELY_NAME = re.compile("cud|nvidia|nvhpc|nccl|tensorrt|gpu", re.IGNORECASE)


def modules_of(
    state: ShellState, activate: Callable[[SiteChange], ShellState] | None, *, offers: bool
) -> Modules | None:
    """Return the facts of an activated shell. `offers` adds the modules that have CUDA."""
    modules, variables = state.modules, state.environment()
    outcomes: list[ModuleOutcome] = []
    if activate:
        # Each follows all the modules again.
        limit = min(MAX_SITE_CHANGES, max(MAX_RELOADED // (len(modules.seen) + 1), 4))
        changes = islice(_site_changes(state), limit)
        outcomes += (_outcome(variables, list(change), activate(change)) for change in changes)
    outcomes += islice(_offers(state), MAX_OFFERED) if offers else []
    if not (outcomes or modules.loaded or modules.failures or command.tool_of(state)):
        return None
    return Modules(
        loaded=[module.name for module in modules.loaded][:MAX_LISTED],
        failures=modules.failures[:8],
        defaulted=sorted({one.short_name for one in modules.seen if one.asked != one.name}),
        outcomes=outcomes,
        variables=variables,
    )


def _outcome(before: dict[str, str], words: list[str], state: ShellState) -> ModuleOutcome:
    origin = f"module {words[-1]}"
    difference = source_of(
        VariableSource.ACTIVATION, origin, before, state.environment(), state.doubts
    )
    return ModuleOutcome(words=words, difference=difference, failures=state.modules.failures[:8])


def _has_cuda(state: ShellState, file: Modulefile) -> bool:
    folders = own_folders(state, file).get("LD_LIBRARY_PATH", [])
    names = (os.path.basename(path) for folder in folders for path in files.paths_in(folder))
    return any(map(may_be_cuda, names))


def _site_changes(state: ShellState) -> Iterator[SiteChange]:
    """Yield the changes to the modules in use: those with CUDA first."""
    seen = {module.name: module for module in state.modules.seen}.values()
    finder = command.new_session(state, is_lmod=command.tool_of(state) != "tcl").search
    with files.recording():
        with_cuda = [one for one in seen if _has_cuda(state, Modulefile(one.name, one.path))]
    for module in dict.fromkeys([*with_cuda, *seen]):
        if module in with_cuda or module.asked != module.name or len(seen) <= 8:
            yield SiteChange("remove", module.name)
        if module.asked != module.name:
            with suppress(NotUnderstoodError):
                others = [
                    name for name in finder.versions(module.short_name) if name != module.name
                ]
                yield from (SiteChange("default", name) for name in others[:8])


def _offers(state: ShellState) -> Iterator[ModuleOutcome]:
    roots = folders_in(state.values.get("MODULEPATH", ""))
    # A site's tree changes often, and only the wording of a fix depends on it.
    with files.recording():
        found = (file for root in roots for file in search.modulefiles_in(root))
        listed = sorted(islice(found, MAX_MODULEFILES), reverse=True)
        listed.sort(key=lambda file: not _LIKELY_NAME.search(file.name))
        with_cuda = [file.name for file in listed[:MAX_TRIED] if _has_cuda(state, file)]
    loaded = {module.short_name: module.name for module in state.modules.loaded}
    for name in dict.fromkeys(with_cuda):
        present = loaded.get(os.path.dirname(name) or name)
        words, trial = ["switch", present, name] if present else ["load", name], state.copy()
        with suppress(NotUnderstoodError):
            if present != name and command.run(trial, ["module", *words], name, certain=True):
                yield _outcome(state.environment(), words, trial)
