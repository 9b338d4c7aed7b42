"""Reads what sets an environment's variables on Linux: login scripts, then activation."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from gpufleet_agent.layouts.base import Layout
from gpufleet_agent.system import files
from gpufleet_agent.variables import sources
from gpufleet_agent.variables.modules import provided
from gpufleet_agent.variables.modules.available import Available, available
from gpufleet_agent.variables.modules.outcomes import modules_of
from gpufleet_agent.variables.modules.search import SiteChange, is_modulefile
from gpufleet_agent.variables.shell import MENTIONS_LIBRARIES, Shell
from gpufleet_agent.variables.state import ShellState
from gpufleet_agent.variables.words import unquoted
from gpufleet_proto.facts_pb2 import Modules, VariableSource
from gpufleet_proto.scan_pb2 import Account
from gpufleet_proto.variables import UNKNOWABLE

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
# A distribution's own scripts are full of what cannot be followed, and none of it matters.
_WORTH_FOLLOWING = re.compile(
    f"{MENTIONS_LIBRARIES.pattern}|cuda|PYTHON[A-Z]|XLA_FLAGS|LMOD_|mod.*/init/", re.I
)
_NO_CHANGE = SiteChange()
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
    return _follow(layout, account, sites)[0]


def read_variables(
    layout: Layout, account: Account, sites: list[str]
) -> tuple[list[VariableSource], Modules | None]:
    """Return the sources of an environment's variables, and the facts of its modules."""
    module = _module_at(layout.path, account) if layout.kind == "module" else None
    found, state = _follow(layout, account, sites, module)
    has_cuda = all(
        any(files.is_dir(f"{site}/nvidia/{part}") for site in sites) for part in ("cublas", "cudnn")
    )
    modules = modules_of(
        state,
        # Only the server's plans ask what a change at the site would do.
        None if account.is_caller else lambda c: _follow(layout, account, sites, module, c)[1],
        offers=not (has_cuda or module),
    )
    if module and modules:
        modules.provided_by.extend([*module.parents, module.file.name])
    return found, modules


def module_environments(account: Account, under: list[str] | None) -> list[str]:
    """Return the modulefiles that provide a GPU package: all, or those under some folders."""
    if under == []:
        return []
    state = _without_modules(account).state
    if under == [account.home] and not account.is_caller:
        # The site's own are found once, and not again for each user.
        roots = state.values.get("MODULEPATH", "").split(":")
        state.values["MODULEPATH"] = ":".join(r for r in roots if files.is_under(r, account.home))
    return [
        path
        for path, sites in provided.providers(state)
        if under is None
        or any(
            files.is_under(files.real_path(one), root) for one in (path, *sites) for root in under
        )
    ]


def module_layout(path: str, account: Account) -> Layout | None:
    """Return the layout of what a modulefile provides, if it is one. Raises OSError."""
    if module := _module_at(path, account):
        return provided.layout_of(_without_modules(account).state, module, account.home)
    return None


def has_module(name: str, account: Account) -> bool:
    """Return True if any modulefile has this name. None of them becomes a fingerprint."""
    state = _without_modules(account).state
    with files.recording():
        return any(module.file.name == name for module in available(state))


def _module_at(path: str, account: Account) -> Available | None:
    return provided.locate(_without_modules(account).state, path) if is_modulefile(path) else None


def _without_modules(account: Account, change: SiteChange = _NO_CHANGE) -> _Recorder:
    """Return a login after `module purge`, as a job script would start."""
    if account.is_caller and "MODULEPATH" not in account.variables:
        # As under sudo or cron, which read no profile.
        account = Account(name=account.name, home=account.home, host_root=account.host_root)
    login = _login(account, change)
    with login.step("module purge"):
        provided.purge(login.state)
    return login


def _follow(
    layout: Layout,
    account: Account,
    sites: list[str],
    module: Available | None = None,
    change: SiteChange = _NO_CHANGE,
) -> tuple[list[VariableSource], ShellState]:
    if module:
        login = _without_modules(account, change)
        login.kind = VariableSource.ACTIVATION
        with login.step(f"module {module.file.name}"):
            provided.load(login.state, module)
        return login.sources, login.state
    login = _login(account, change)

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
    return login.sources + activation.sources + kernels, shell.state


def _login(account: Account, change: SiteChange) -> _Recorder:
    shell_name = os.path.basename(account.shell)
    values = {"HOME": account.home, "PWD": account.home, "SHELL": account.shell}
    values |= {"USER": account.name, "LOGNAME": account.name}
    values |= {"HOSTNAME": socket.gethostname(), "OSTYPE": "linux-gnu"}
    values |= {"PS1": "$ ", "-": "himBHs"}
    values["ZSH_VERSION" if shell_name == "zsh" else "BASH_VERSION"] = "5"
    login = _Recorder(Shell(ShellState(values, set())), VariableSource.LOGIN)
    login.state.modules.change = change
    if account.is_caller:
        login.state.modules.inherit(account.variables)
        with login.step("your shell's variables"):
            login.state.export(dict(account.variables))
        return login
    login.state.exported |= {"HOME", "USER", "LOGNAME", "SHELL"}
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
