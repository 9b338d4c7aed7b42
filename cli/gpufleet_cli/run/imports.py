"""What a job imports: by its own source files, and the requirements of what they name."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpufleet_agent.system import files
from gpufleet_cli.run.cache import cached
from gpufleet_cli.run.jobs import Job

MAX_FILES = 500
_IMPORTS_BY_NAME = {"import_module", "__import__", "run_module", "run_path", "exec_module", "exec"}
_STARTS_PROGRAMS = {
    "subprocess",
    "system",
    "popen",
    "execv",
    "execvp",
    "execvpe",
    "execl",
    "execlp",
}


class Imported(NamedTuple):
    # Top-level modules and distributions.
    names: set[str]
    # The extras of what the job names itself, which such a package may import if they are there.
    optional: set[str]
    # What it imports without a guard, and is nowhere to be found.
    missing: set[str]
    # It may import anything.
    is_open: bool
    # It imports only the standard library, and starts no program.
    is_plain: bool


class _Distribution(NamedTuple):
    modules: list[str]
    requires: list[str]
    extras: list[str]


def imported_by(job: Job, sites: Sequence[str], known: Mapping[str, list[str]]) -> Imported:
    """`known` has what some distributions import, which they need not declare."""
    listed = cached(("distributions", sites), lambda: dict(_distributions(sites)))
    installed = {name: _Distribution(*fields) for name, fields in listed.items()}
    roots = [*map(os.path.dirname, job.scripts), job.folder]
    roots += [
        os.path.join(job.folder, p)
        for p in job.variables.get("PYTHONPATH", "").split(os.pathsep)
        if p
    ]
    roots += [site for site in sites if not site.endswith("-packages")]
    key = "imports", job.scripts, job.code, roots
    modules, unguarded, is_open, starts_programs = cached(key, lambda: _Reader(roots).read(job))
    named = {name for name, each in installed.items() if modules & {name, *each.modules}}
    reached, waiting = set(), list(named)
    while waiting:
        if (name := waiting.pop()) in installed and name not in reached:
            reached.add(name)
            waiting += [*installed[name].requires, *known.get(name, ())]
    provided = {module for name in reached for module in (name, *installed[name].modules)}
    missing = {
        name for name in unguarded - provided if not any(_files_of(s, [name]) for s in sites)
    }
    extras = {extra for name in named for extra in installed[name].extras}
    is_open = is_open or bool(missing) or not (job.scripts or job.code)
    is_plain = not (is_open or modules or starts_programs)
    frameworks = {framework for name in reached for framework in known.get(name, ())}
    return Imported(modules | provided | frameworks, extras, missing, is_open, is_plain)


def _distributions(sites: Sequence[str]) -> Iterator[tuple[str, tuple[list[str], ...]]]:
    from importlib.metadata import distributions

    from packaging.utils import canonicalize_name

    # Backwards, so that the copy which Python would import is the one that is kept.
    for site in reversed(sites):
        files.record_fingerprint(site)
        for distribution in distributions(path=[site]):
            record = distribution.read_text("RECORD") or ""
            modules = set(re.findall(r"^(\w+)(?:/|\.py,|[\w.-]*\.(?:so|pyd),)", record, re.M))
            modules.update((distribution.read_text("top_level.txt") or "").split())
            requires: dict[bool, list[str]] = {False: [], True: []}
            for line in distribution.requires or ():
                name = canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])
                requires["extra" in line.partition(";")[2]].append(str(name))
            own_name = str(canonicalize_name(distribution.metadata["Name"] or ""))
            yield own_name, (sorted(modules - {"__pycache__"}), requires[False], requires[True])


def _files_of(root: str, parts: Sequence[str]) -> list[str]:
    """Return the files and folders under `root` that importing a dotted name goes through."""
    found = []
    for depth in range(1, len(parts) + 1):
        path = os.path.join(root, *parts[:depth])
        if files.is_dir(path) and not files.is_file(f"{path}.py"):
            files.record_fingerprint(f"{path}.py")
            found.append(os.path.join(path, "__init__.py"))
            continue
        files.record_fingerprint(os.path.join(path, "__init__.py"))
        return [*found, f"{path}.py"] if files.exists(f"{path}.py") else found
    return found


class _Reader:
    """Reads a job's own files, and collects the top-level modules that come from elsewhere."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = list(dict.fromkeys(roots))
        self._modules: set[str] = set()
        self._unguarded: set[str] = set()
        self._is_open = self._starts_programs = False
        self._queue: list[str] = []

    def read(self, job: Job) -> tuple[set[str], set[str], bool, bool]:
        self._add(job.scripts)
        try:
            self._is_open = not all(map(files.exists, job.scripts))
            self._parse(job.code, job.folder, is_main=True)
            for path in self._queue:
                if len(self._queue) > MAX_FILES:
                    raise ValueError
                code = files.read_text(path) or ""
                self._parse(code, os.path.dirname(path), is_main=path in job.scripts)
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            self._is_open = True
        return self._modules, self._unguarded, self._is_open, self._starts_programs

    def _add(self, paths: Iterable[str]) -> None:
        self._queue += [path for path in dict.fromkeys(paths) if path not in self._queue]

    def _parse(self, code: str, folder: str, *, is_main: bool) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(code)
        # Any other file, and any nested statement, may never run.
        certain = tree.body if is_main else []
        for node in ast.walk(tree):
            match node:
                case ast.Import(names=names):
                    for alias in names:
                        self._import(alias.name, is_guarded=node not in certain)
                case ast.ImportFrom(module=module, names=names, level=0):
                    for alias in names:
                        self._import(f"{module}.{alias.name}", is_guarded=node not in certain)
                case ast.ImportFrom(module=module, names=names, level=level):
                    package = os.path.normpath(os.path.join(folder, *[".."] * (level - 1)))
                    for alias in names:
                        dotted = f"{module}.{alias.name}" if module else alias.name
                        self._add(_files_of(package, dotted.split(".")))
                case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                    self._is_open |= name in _IMPORTS_BY_NAME
                    self._starts_programs |= name in _STARTS_PROGRAMS

    def _import(self, dotted: str, *, is_guarded: bool) -> None:
        parts = dotted.split(".")
        local = [path for root in self._roots for path in _files_of(root, parts)]
        self._add(local)
        self._starts_programs |= parts[0] in _STARTS_PROGRAMS
        # A folder with no code, such as wandb's logs, hides no installed package.
        if parts[0] not in sys.stdlib_module_names and not any(map(files.exists, local)):
            self._modules.add(parts[0])
            if not is_guarded:
                self._unguarded.add(parts[0])
