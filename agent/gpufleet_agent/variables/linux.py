"""Reads what sets an environment's variables on Linux: login scripts, then activation."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from gpufleet_agent.layouts.base import Layout
from gpufleet_agent.system import files
from gpufleet_agent.variables import sources
from gpufleet_agent.variables.shell import MENTIONS_LIBRARIES, Shell
from gpufleet_agent.variables.state import ShellState
from gpufleet_agent.variables.words import unquoted
from gpufleet_proto.facts_pb2 import VariableSource
from gpufleet_proto.scan_pb2 import Account
from gpufleet_proto.variables import UNKNOWABLE

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
# A distribution's own scripts are full of what cannot be followed, and none of it matters.
_WORTH_FOLLOWING = re.compile(f"{MENTIONS_LIBRARIES.pattern}|cuda|PYTHON[A-Z]|XLA_FLAGS", re.I)
_OTHER_SHELLS = {
    "fish": (".config/fish/config.fish",),
    "csh": (".cshrc", ".login"),
    "tcsh": (".tcshrc", ".cshrc", ".login"),
}


class _Recorder:
    """A shell, and the sources that have changed its variables so far."""

    def __init__(self, shell: Shell, kind: VariableSource.Kind) -> None:
        self.shell, self.state, self.kind = shell, shell.state, kind
        self.sources: list[VariableSource] = []

    @contextmanager
    def step(self, origin: str) -> Iterator[None]:
        before, self.state.doubts = self.state.environment(), []
        yield
        if (after := self.state.environment()) != before:
            source = sources.source_of(self.kind, origin, before, after, self.state.doubts)
            self.sources.append(source)

    def script(self, path: str) -> None:
        if path not in self.shell.sourced:
            with self.step(path):
                self.shell.source(path)


def variable_sources(layout: Layout, account: Account, sites: list[str]) -> list[VariableSource]:
    login = _login(account)

    def find_module(name: str) -> str | None:
        folders = (os.path.join(site, *name.split(".")) for site in sites)
        return next(filter(files.exists, folders), None)

    shell = Shell(login.state.copy(), find_module, login.shell.functions)
    # People activate an environment from any folder.
    shell.state.values["PWD"] = UNKNOWABLE
    activation = _Recorder(shell, VariableSource.ACTIVATION)
    if not sources.is_active(layout.path, account, login.state.values):
        _activate(activation, layout)
    kernels = sources.kernel_sources(layout.path, account, login.state.values)
    return login.sources + activation.sources + kernels


def _login(account: Account) -> _Recorder:
    shell_name = os.path.basename(account.shell)
    values = {"HOME": account.home, "PWD": account.home, "SHELL": account.shell}
    values |= {"USER": account.name, "LOGNAME": account.name}
    values |= {"HOSTNAME": socket.gethostname(), "OSTYPE": "linux-gnu"}
    values |= {"PS1": "$ ", "-": "himBHs"}
    values["ZSH_VERSION" if shell_name == "zsh" else "BASH_VERSION"] = "5"
    login = _Recorder(Shell(ShellState(values, set())), VariableSource.LOGIN)
    if account.is_caller:
        with login.step("your shell's variables"):
            login.state.export(dict(account.variables))
        return login
    etc = f"{account.host_root}/etc"
    with login.step(f"{etc}/environment"):
        text = files.read_text_or_empty(f"{etc}/environment")
        pairs = re.findall(r"^[ \t]*(?:export[ \t]+)?(\w+)=(.*)", text, re.MULTILINE)
        login.state.export({"PATH": _DEFAULT_PATH, **{n: unquoted(value) for n, value in pairs}})
    drop_ins = [path for path in files.paths_in(f"{etc}/profile.d") if path.endswith(".sh")]
    rc_files = ("zsh/zshenv", "zsh/zshrc") if shell_name == "zsh" else ("bash.bashrc", "bashrc")
    for path in [f"{etc}/profile", *drop_ins, *(f"{etc}/{name}" for name in rc_files)]:
        if _WORTH_FOLLOWING.search(files.read_text_or_empty(path)):
            login.script(path)
        else:
            login.shell.sourced.add(path)
    for path in (f"{account.home}/{name}" for name in _OTHER_SHELLS.get(shell_name, ())):
        if MENTIONS_LIBRARIES.search(files.read_text_or_empty(path)):
            with login.step(path):
                login.state.lose_track(f"{path} is {shell_name} code, which is not followed")
    for path in _start_up_files(account.home, shell_name):
        login.script(path)
    return login


def _start_up_files(home: str, shell_name: str) -> list[str]:
    if shell_name in _OTHER_SHELLS:
        return []
    if shell_name == "zsh":
        return [f"{home}/{name}" for name in (".zshenv", ".zprofile", ".zshrc", ".zlogin")]
    profiles = [f"{home}/{name}" for name in (".bash_profile", ".bash_login", ".profile")]
    # bash reads only the first of these; a terminal window then reads .bashrc.
    return [*[path for path in profiles if files.exists(path)][:1], f"{home}/.bashrc"]


def _activate(activation: _Recorder, layout: Layout) -> None:
    state, prefix = activation.state, layout.path
    if layout.kind not in ("conda", "venv", "python"):
        return
    with activation.step("activation"):
        state.export({"PATH": f"{prefix}/bin:{state.values.get('PATH', _DEFAULT_PATH)}"})
        state.export({"CONDA_PREFIX" if layout.kind == "conda" else "VIRTUAL_ENV": prefix})
    if layout.kind == "conda":
        for path in sources.conda_variable_files(prefix):
            with activation.step(path):
                state.export(sources.saved_variables(path))
        scripts = sources.conda_scripts(prefix)
    else:
        # People add lines to `activate`; virtualenvwrapper keeps a file for them.
        scripts = [f"{prefix}/bin/activate", f"{prefix}/bin/postactivate"]
    for path in scripts:
        activation.script(path)
