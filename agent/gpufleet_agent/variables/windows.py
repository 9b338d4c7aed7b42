"""Each place that sets an environment's variables: the registry, and then activation."""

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
from gpufleet_agent.variables.batch import BEARS_ON_GPUS, Batch, expanded
from gpufleet_proto import variables
from gpufleet_proto.facts_pb2 import VariableSource
from gpufleet_proto.scan_pb2 import Account

_CONDA_FOLDERS = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
_POWERSHELL_SETS_PATH = re.compile(r"^[ \t]*\$env:path[ \t]*\+?=.*", re.I | re.M)


class _Reading:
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

    def put_first_on_path(self, folders: list[str]) -> None:
        self.values["PATH"] = ";".join(filter(None, [*folders, self.values.get("PATH")]))

    def _allowed(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if variables.is_allowed(name)}


def variable_sources(layout: Layout, account: Account, _sites: list[str]) -> list[VariableSource]:
    login = _login(account)
    activation = _Reading(dict(login.values), VariableSource.ACTIVATION)
    if not sources.is_active(layout.path, account, login.values):
        _activate(activation, layout)
    kernels = sources.kernel_sources(layout.path, account, login.values)
    return login.sources + activation.sources + kernels


def _login(account: Account) -> _Reading:
    login = _Reading(dict(runtime.CHILD_VARIABLES), VariableSource.LOGIN)
    if account.is_caller:
        with login.step("your shell's variables"):
            login.values.update(account.variables)
        return login
    home = account.home
    login.values |= {"USERPROFILE": home, "USERNAME": account.name}
    login.values |= {"HOMEDRIVE": home[:2], "HOMEPATH": home[2:]}
    login.values |= {
        "APPDATA": rf"{home}\AppData\Roaming",
        "LOCALAPPDATA": rf"{home}\AppData\Local",
    }
    with login.step("the machine's variables") as batch:
        _apply(batch, lambda: registry.read_key(registry.MACHINE_VARIABLES))
    with login.step("the user's variables") as batch:
        _apply(batch, lambda: registry.read_user_key(account.sid, home, "Environment"))
        if "PATH" in login.values:
            entries = login.values["PATH"].split(";")
            login.values["PATH"] = ";".join(_unmapped(entry, account) for entry in entries)
    return login


def _apply(batch: Batch, read: Callable[[], Key]) -> None:
    """As Windows does at logon: plain values first, and one PATH added after the other."""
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
    """A user's network drive does not exist for a service, and would pass for an empty folder."""
    bare = entry.strip('" ')
    if bare[1:2] == ":" and not files.is_dir(f"{bare[0]}:\\"):
        with suppress(OSError):
            mapping = registry.read_user_key(account.sid, account.home, rf"Network\{bare[0]}")
            if share := mapping.values.get("REMOTEPATH"):
                return share + bare[2:]
    return entry


def _activate(activation: _Reading, layout: Layout) -> None:
    prefix = layout.path
    if layout.kind == "conda":
        with activation.step("activation"):
            activation.put_first_on_path([files.join(prefix, one) for one in _CONDA_FOLDERS])
            activation.values["CONDA_PREFIX"] = prefix
        for path in sources.conda_variable_files(prefix):
            with activation.step(os.path.normpath(path)):
                activation.values |= {
                    n.upper(): v for n, v in sources.saved_variables(path).items()
                }
        scripts = files.paths_in(rf"{prefix}\etc\conda\activate.d")
    elif layout.kind == "venv":
        with activation.step("activation"):
            activation.put_first_on_path([rf"{prefix}\Scripts"])
            activation.values["VIRTUAL_ENV"] = prefix
        # People add lines to these. As they come, they set only what is already set.
        scripts = [rf"{prefix}\Scripts\{name}" for name in ("activate.bat", "Activate.ps1")]
        scripts = [one for one in scripts if BEARS_ON_GPUS.search(_text_but_for(one, prefix))]
    else:
        return
    for path in scripts:
        with activation.step(path) as batch:
            if path.lower().endswith((".bat", ".cmd")):
                batch.follow(path)
            elif path.lower().endswith(".ps1") and _is_only_in_powershell(path, prefix):
                batch.lose_track(f"{path} is PowerShell code, which is not followed")


def _is_only_in_powershell(script: str, prefix: str) -> bool:
    """Whether it puts CUDA on PATH, with no batch file beside it that does the same."""
    lines = _POWERSHELL_SETS_PATH.findall(_text_but_for(script, prefix))
    twin = _text_but_for(f"{script[:-4]}.bat", prefix)
    return any(map(BEARS_ON_GPUS.search, lines)) and not BEARS_ON_GPUS.search(twin)


def _text_but_for(script: str, prefix: str) -> str:
    """An environment's own name often mentions CUDA."""
    return (
        files.read_text_or_empty(script).replace(prefix, "").replace(os.path.basename(prefix), "")
    )
