"""Reads what sets an environment's variables on Windows: the registry, then activation."""

import sys

assert sys.platform == "win32"

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gpufleet_agent.layouts.base import Layout
from gpufleet_agent.system import files, runtime
from gpufleet_agent.system.windows import registry
from gpufleet_agent.system.windows.hive import Expandable, Key
from gpufleet_agent.variables import sources
from gpufleet_agent.variables.batch import GPU_RELATED, Batch, expanded
from gpufleet_proto import variables
from gpufleet_proto.facts_pb2 import Modules, VariableSource
from gpufleet_proto.scan_pb2 import Account

_CONDA_FOLDERS = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
_POWERSHELL_SETS_PATH = re.compile(r"^[ \t]*\$env:path[ \t]*\+?=.*", re.I | re.M)


class _Recorder:
    """Variables, and the sources that have changed them so far."""

    def __init__(self, values: dict[str, str], kind: VariableSource.Kind) -> None:
        self.values, self.kind = values, kind
        self.sources: list[VariableSource] = []

    @contextmanager
    def step(self, origin: str) -> Iterator[Batch]:
        before, batch = self._allowed(), Batch(self.values)
        yield batch
        if (after := self._allowed()) != before:
            self.sources.append(sources.source_of(self.kind, origin, before, after, batch.doubts))

    def prepend_to_path(self, folders: list[str]) -> None:
        self.values["PATH"] = ";".join(filter(None, [*folders, self.values.get("PATH")]))

    def _allowed(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if variables.is_allowed(name)}


def variable_sources(layout: Layout, account: Account, _sites: list[str]) -> list[VariableSource]:
    login = _login(account)
    activation = _Recorder(dict(login.values), VariableSource.ACTIVATION)
    if not sources.is_active(layout.path, account, login.values):
        _activate(activation, layout)
    kernels = sources.kernel_sources(layout.path, account, login.values)
    return login.sources + activation.sources + kernels


def _login(account: Account) -> _Recorder:
    login = _Recorder(dict(runtime.CHILD_VARIABLES), VariableSource.LOGIN)
    if account.is_caller:
        with login.step("your shell's variables"):
            login.values.update(account.variables)
        return login
    home = account.home
    login.values |= {"USERPROFILE": home, "USERNAME": account.name}
    login.values |= {"HOMEDRIVE": home[:2], "HOMEPATH": home[2:]}
    login.values["APPDATA"] = rf"{home}\AppData\Roaming"
    login.values["LOCALAPPDATA"] = rf"{home}\AppData\Local"
    with login.step("the machine's variables") as batch:
        _apply(batch, lambda: registry.read_key(registry.MACHINE_VARIABLES))
    with login.step("the user's variables") as batch:
        _apply(batch, lambda: registry.read_user_key(account.sid, home, "Environment"))
        if "PATH" in login.values:
            entries = login.values["PATH"].split(";")
            login.values["PATH"] = ";".join(_unmapped(entry, account) for entry in entries)
    return login


def _apply(batch: Batch, read: Callable[[], Key]) -> None:
    """Apply a key's variables as logon does: plain values first, and PATH appended."""
    values, inherited = batch.values, dict(batch.values)
    try:
        stored = read().values
    except OSError as error:
        values["PATH"] = ";".join(filter(None, (values.get("PATH"), variables.UNKNOWABLE)))
        batch.doubts.append(f"they cannot be read: {files.reason(error)}")
        return
    values |= {name: text for name, text in stored.items() if not isinstance(text, Expandable)}
    # Twice, since one may name another that comes after it.
    for name, text in [*stored.items()] * 2:
        if isinstance(text, Expandable):
            values[name] = expanded(text, values | {name: inherited.get(name, f"%{name}%")})
    if "PATH" in stored and "PATH" in inherited:
        values["PATH"] = f"{inherited['PATH'].rstrip(';')};{values['PATH']}"


def _unmapped(entry: str, account: Account) -> str:
    """Replace a user's mapped drive with its share, as a service has no such drive."""
    bare = entry.strip('" ')
    if bare[1:2] == ":" and not files.is_dir(f"{bare[0]}:\\"):
        with suppress(OSError):
            mapping = registry.read_user_key(account.sid, account.home, rf"Network\{bare[0]}")
            if share := mapping.values.get("REMOTEPATH"):
                return share + bare[2:]
    return entry


def _activate(activation: _Recorder, layout: Layout) -> None:
    prefix = layout.path
    if layout.kind == "conda":
        with activation.step("activation"):
            activation.prepend_to_path([files.join(prefix, name) for name in _CONDA_FOLDERS])
            activation.values["CONDA_PREFIX"] = prefix
        for path in sources.conda_variable_files(prefix):
            with activation.step(os.path.normpath(path)):
                for name, value in sources.saved_variables(path).items():
                    activation.values[name.upper()] = value
        scripts = files.paths_in(rf"{prefix}\etc\conda\activate.d")
    elif layout.kind == "venv":
        with activation.step("activation"):
            activation.prepend_to_path([rf"{prefix}\Scripts"])
            activation.values["VIRTUAL_ENV"] = prefix
        # People add lines to these. Unedited, they set only what is already set.
        scripts = [rf"{prefix}\Scripts\{name}" for name in ("activate.bat", "Activate.ps1")]
        scripts = [path for path in scripts if GPU_RELATED.search(_script_text(path, prefix))]
    else:
        return
    for path in scripts:
        with activation.step(path) as batch:
            if path.lower().endswith((".bat", ".cmd")):
                batch.follow(path)
            elif path.lower().endswith(".ps1") and _is_only_in_powershell(path, prefix):
                batch.lose_track(f"{path} is PowerShell code, which is not followed")


def _is_only_in_powershell(script: str, prefix: str) -> bool:
    """Return True if the script puts CUDA on PATH and no batch file beside it does."""
    lines = _POWERSHELL_SETS_PATH.findall(_script_text(script, prefix))
    twin = _script_text(f"{script[:-4]}.bat", prefix)
    return any(map(GPU_RELATED.search, lines)) and not GPU_RELATED.search(twin)


def _script_text(script: str, prefix: str) -> str:
    """Return a script's text without the environment's name, which often mentions CUDA."""
    text = files.read_text_or_empty(script)
    return text.replace(prefix, "").replace(os.path.basename(prefix), "")


def read_variables(
    layout: Layout, account: Account, sites: list[str]
) -> tuple[list[VariableSource], Modules | None]:
    """Environment modules are followed only on Linux."""
    return variable_sources(layout, account, sites), None


def module_environments(_account: Account, _under: list[str] | None) -> list[str]:
    return []


def has_module(_name: str, _account: Account) -> bool:
    return False


def module_layout(_path: str, _account: Account) -> Layout | None:
    return None
