"""The frameworks that modules provide. Each is an environment, under its modulefile's path."""

import os
import re
from collections.abc import Iterator

from gpufleet_agent.environments.sites import easybuild_sites
from gpufleet_agent.layouts import linux as layouts
from gpufleet_agent.layouts.base import Layout
from gpufleet_agent.system import files
from gpufleet_agent.variables.modules import command
from gpufleet_agent.variables.modules.available import Available, available, own_folders
from gpufleet_agent.variables.modules.script import NotUnderstoodError
from gpufleet_agent.variables.state import ShellState
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_proto.variables import folders_in


def providers(state: ShellState) -> Iterator[tuple[str, list[str]]]:
    """Yield each modulefile that provides a GPU package, with the site folders that it adds."""
    for module in available(state):
        sites = _own_sites(own_folders(state, module.file))
        if any(
            files.is_dir(f"{site}/{package.name}") for site in sites for package in GPU_PACKAGES
        ):
            yield module.file.path, sites


def _own_sites(folders: dict[str, list[str]]) -> list[str]:
    prefixes = [os.path.dirname(path.rstrip("/")) for path in folders.get("PATH", [])]
    prefixes = [*folders.get("EBPYTHONPREFIXES", []), *filter(layouts.is_prefix, prefixes)]
    libraries = [path for prefix in prefixes for path in files.paths_in(f"{prefix}/lib")]
    sites = [f"{path}/site-packages" for path in libraries if not os.path.islink(path)]
    return list(filter(files.exists, dict.fromkeys([*folders.get("PYTHONPATH", []), *sites])))


def locate(state: ShellState, path: str) -> Available | None:
    """Return how to load a modulefile. No other modulefile becomes a fingerprint."""
    with files.recording():
        return next((module for module in available(state) if module.file.path == path), None)


def purge(state: ShellState) -> None:
    """Unload every module. Whatever the login's commands failed at is no module's fault."""
    if state.modules.loaded:
        try:
            command.run(state, ["module", "purge"], "module purge", certain=True)
        except NotUnderstoodError as error:
            state.lose_track(str(error))
    state.modules.failures, state.modules.seen = (), ()


def load(state: ShellState, module: Available) -> None:
    """Load a module into a shell that has none. What it lacks is noted, and the rest followed."""
    session = command.new_session(state, is_lmod=command.tool_of(state) != "tcl")
    session.goes_on_after_failure = True
    try:
        for name in (*module.parents, module.file.name):
            if name == module.file.name:
                # Another folder may have a module of the same name.
                root = module.file.path.removesuffix(".lua").removesuffix(f"/{name}")
                session.values["MODULEPATH"] = f"{root}:{session.values.get('MODULEPATH', '')}"
            session.load(name)
    except NotUnderstoodError as error:
        raise OSError(str(error)) from None
    state.values, state.exported, state.modules = session.values, {*session.values}, session.modules


def layout_of(state: ShellState, module: Available, home: str) -> Layout:
    own = _own_sites(own_folders(state, module.file))
    load(state, module)
    stated = (match[1] for site in own if (match := re.search(r"/python(\d\.\d+)/", site)))
    minor = next(stated, "")
    names = [*([f"python{minor}"] if minor else []), "python3", "python"]
    folders = folders_in(state.values.get("PATH", ""))
    programs = (f"{folder.rstrip('/')}/{name}" for folder in folders for name in names)
    interpreter = next(filter(files.exists, programs), None)
    python = interpreter and layouts.identify(layouts.environment_of_interpreter(interpreter), home)
    if not python or (minor and python.minor != minor):
        if not state.modules.failures:
            raise OSError(f"loading {module.file.name} puts no Python {minor or 3} on PATH")
        python = Layout("", "", minor, None, [])
    added = folders_in(state.values.get("PYTHONPATH", ""))
    added += easybuild_sites(state.values, python.minor, python.own_sites)
    own = [site if site in added else files.real_path(site) for site in own]
    if not state.modules.failures:
        own = [site for site in own if site in added or site in python.own_sites]
    if not own:
        raise OSError(f"the Python that {module.file.name} gives does not look in its folders")
    others = [site for site in (*added, *python.own_sites, *python.base_sites) if site not in own]
    return Layout(
        module.file.path,
        "module",
        python.python,
        python.interpreter,
        own,
        list(filter(files.exists, dict.fromkeys(others))),
        # It is judged once, for everyone.
        sees_user_site=False,
    )
