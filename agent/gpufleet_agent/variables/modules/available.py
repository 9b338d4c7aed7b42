"""Lists the modules that could be loaded, through every level of a hierarchy."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gpufleet_agent.system import files
from gpufleet_agent.variables.loaded_modules import Loaded
from gpufleet_agent.variables.modules import command, modulefile, search
from gpufleet_agent.variables.modules.script import MAX_FILE_BYTES, NotUnderstoodError
from gpufleet_agent.variables.modules.search import Modulefile
from gpufleet_agent.variables.state import ShellState
from gpufleet_proto.variables import folders_in

MAX_MODULEFILES = 20_000


class Available(NamedTuple):
    file: Modulefile
    # The modules that put its folder on MODULEPATH, in the order to load them.
    parents: tuple[str, ...]


def available(state: ShellState) -> Iterator[Available]:
    return islice(_walk(state), MAX_MODULEFILES)


def _walk(state: ShellState) -> Iterator[Available]:
    roots = folders_in(state.values.get("MODULEPATH", ""))
    queue: deque[tuple[str, tuple[str, ...]]] = deque((root, ()) for root in roots)
    seen = set()
    while queue:
        root, parents = queue.popleft()
        if (root := files.real_path(root)) in seen:
            continue
        seen.add(root)
        for file in search.modulefiles_in(root):
            yield Available(file, parents)
            code = files.read_text_or_empty(file.path, MAX_FILE_BYTES)
            if "MODULEPATH" in code or "module use" in code:
                opened = own_folders(state, file).get("MODULEPATH", [])
                queue.extend((folder, (*parents, file.name)) for folder in opened)


def own_folders(state: ShellState, file: Modulefile) -> dict[str, list[str]]:
    """Return, by variable, the folders that a module adds itself, as far as it is understood."""
    is_lmod = command.tool_of(state) != "tcl"
    if not search.is_modulefile(file.path) or (file.path.endswith(".lua") and not is_lmod):
        return {}
    session = command.new_session(state, is_lmod=is_lmod)
    before = dict(session.values)
    with suppress(NotUnderstoodError):
        modulefile.follow(session, Loaded(*file, file.name), "load", alone=True)
    shared = {
        key for key, n in session.modules.counts.items() if n != state.modules.counts.get(key)
    }
    return {
        name: [
            folder
            for folder in folders_in(value)
            if folder not in before.get(name, "").split(":") or (name, folder) in shared
        ]
        for name, value in session.values.items()
        if value != before.get(name) or any(name == variable for variable, _ in shared)
    }
