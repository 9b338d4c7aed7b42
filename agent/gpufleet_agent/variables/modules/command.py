"""The `module` and `ml` commands, and the scripts that set them up."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial

from gpufleet_agent.system import files
from gpufleet_agent.variables.loaded_modules import Loaded
from gpufleet_agent.variables.modules import modulefile
from gpufleet_agent.variables.modules.script import LoadError, NotUnderstoodError
from gpufleet_agent.variables.modules.session import Session
from gpufleet_agent.variables.state import ShellState
from gpufleet_proto.variables import UNKNOWABLE

_ONLY_TELL = {"list", "li", "avail", "av", "spider", "show", "display", "help", "whatis", "keyword"}
_ONLY_TELL |= {"key", "apropos", "search", "save", "savelist", "describe", "overview", "ov"}
_ONLY_TELL |= {"is-loaded", "is-avail", "is-used", "path", "paths", "refresh", "--version"}
_ALIASES = {"add": "load", "rm": "unload", "del": "unload", "delete": "unload", "remove": "unload"}
_ALIASES |= {"swap": "switch", "sw": "switch", "try-add": "try-load"}
_OTHERS = {"load", "try-load", "unload", "switch", "purge", "use", "unuse", "restore", "reset"}
_OTHERS |= {"reload", "update", "source", "config", "clear", "load-any", "r"}
_LMOD_FLAGS = {"-q", "--quiet", "--ignore_cache", "--ignore-cache", "--initial_load"}
_LMOD_FLAGS |= {"--redirect", "--no_redirect"}
_TCL_FLAGS = {"-s", "--silent", "-v", "--verbose", "--no-pager", "-p", "--prepend"}
_APPEND, _FORCE = {"-a", "--append"}, {"-f", "--force"}
# Settings that change which modules are picked, or how paths are put together.
_UNFOLLOWED_SETTINGS = (
    *("LMOD_DISABLE_SAME_NAME_AUTOSWAP", "LMOD_EXACT_MATCH", "LMOD_TMOD_FIND_FIRST"),
    *("LMOD_TMOD_PATH_RULE", "LMOD_DUPLICATE_PATHS"),
)
_INIT_SCRIPT = re.compile(rf"(/[^{UNKNOWABLE}]*)/init/(?:bash|zsh|sh|ksh|{UNKNOWABLE})")


def tool_of(state: ShellState) -> str:
    """Return "lmod" or "tcl", or "" if no script was seen to set either up."""
    if state.values.get("LMOD_CMD"):
        return "lmod"
    return "tcl" if state.values.get("MODULES_CMD") or state.values.get("MODULESHOME") else ""


def new_session(state: ShellState, *, is_lmod: bool) -> Session:
    values = {name: state.values[name] for name in state.exported if name in state.values}
    return Session(values, state.modules.copy(), is_lmod, modulefile.follow)


def set_up(state: ShellState, script: str) -> bool:
    """If `script` is the one that defines `module`, do what it does and return True.

    Profiles pick it by the shell's name, which they learn in ways that cannot be followed.
    """
    if not (match := _INIT_SCRIPT.fullmatch(script)):
        return False
    home, code = match[1], files.read_text_or_empty(f"{match[1]}/init/bash")
    if "LMOD_CMD" in code:
        version = re.search(r'LMOD_VERSION="?([\d.]+)', code)
        state.export({"LMOD_CMD": f"{home}/libexec/lmod", "MODULESHOME": home})
        state.export({"LMOD_VERSION": version[1] if version else UNKNOWABLE})
    elif "modulecmd" in code:
        state.values.pop("LMOD_CMD", None)
        state.export({"MODULESHOME": home})
        if not state.values.get("MODULEPATH") and not state.modules.loaded:
            _read_tcl_settings(state, home)
    return "LMOD_CMD" in code or "modulecmd" in code


def _read_tcl_settings(state: ShellState, home: str) -> None:
    etc = [f"{home.removesuffix('/usr/share/modules').removesuffix('/usr/share/Modules')}/etc"]
    etc.insert(0, f"{etc[0]}/environment-modules")

    def first_of(name: str, in_init: str) -> str:
        places = [*(f"{folder}/{name}" for folder in etc), f"{home}/init/{in_init}"]
        return next(filter(files.exists, places), "")

    listed = re.sub("#.*", "", files.read_text_or_empty(first_of("modulespath", ".modulespath")))
    listed = re.sub(r"\$\{?(\w+)\}?", lambda m: state.values.get(m[1], ""), listed)
    folders = (UNKNOWABLE if "*" in one else one for one in re.findall(r"[^\s:]+", listed))
    state.export({"MODULEPATH": ":".join(folders)})
    if initrc := first_of("initrc", "modulerc"):
        session = new_session(state, is_lmod=False)
        try:
            modulefile.follow(session, Loaded("initrc", initrc, ""), "load")
            _adopt(state, session, initrc, certain=True)
        except (NotUnderstoodError, LoadError):
            state.export({"MODULEPATH": UNKNOWABLE})
            if re.search(
                r"(?m)^[^#\n]*module\s+(load|add|restore)", files.read_text_or_empty(initrc)
            ):
                state.lose_track(f"{initrc} loads modules, and cannot be followed by reading")


def run(state: ShellState, words: Sequence[str], where: str, *, certain: bool) -> bool | None:
    """Follow a command, and return whether it succeeds. Raises NotUnderstoodError."""
    if _only_tells(words):
        return None
    tool = tool_of(state)
    try:
        session, failures = _attempt(state, words, is_lmod=tool != "tcl")
        if not tool and not any(one.path.endswith(".lua") for one in session.modules.seen):
            if _attempt(state, words, is_lmod=False)[0].values != session.values:
                raise NotUnderstoodError("whether Lmod or Tcl Modules runs it is not known")
        is_set_up = tool or state.values.get("MODULEPATH")
        if failures and (state.modules.is_incomplete or not is_set_up):
            raise NotUnderstoodError("where its modulefiles are is not known")
    except NotUnderstoodError as error:
        state.modules.is_incomplete = True
        # A module that was not followed may have opened a level of a hierarchy.
        named = re.search(r"line \d+ of (.*) cannot", str(error))
        if not named or re.search(r"MODULEPATH|module\s+use", files.read_text_or_empty(named[1])):
            state.export({"MODULEPATH": UNKNOWABLE})
        raise
    session.modules.failures += tuple(f"{where}: {failure}" for failure in failures)
    _adopt(state, session, where, certain=certain)
    return not failures


def _only_tells(words: Sequence[str]) -> bool:
    plain = [word for word in words[1:] if not word.startswith("-")]
    return plain[0] in _ONLY_TELL if plain else words[0] == "module" or not words[1:]


def _adopt(state: ShellState, session: Session, where: str, *, certain: bool) -> None:
    for name in {*session.values, *state.exported}:
        state.assign(name, session.values.get(name), certain=certain, where=where)
        if name in session.values:
            state.exported.add(name)
    if certain:
        state.modules = session.modules
    elif session.modules.loaded != state.modules.loaded:
        state.modules.is_incomplete = True


def _attempt(
    state: ShellState, words: Sequence[str], *, is_lmod: bool
) -> tuple[Session, list[str]]:
    """Return the result and the failures. Lmod then changes nothing; Tcl Modules goes on."""
    session, failures = new_session(state, is_lmod=is_lmod), []
    for name in _UNFOLLOWED_SETTINGS:
        if is_lmod and state.values.get(name, "no").lower() not in ("no", "", "0", "false"):
            raise NotUnderstoodError(f"{name} is set")
    for action in _actions(session, words, state.values.get("PWD", UNKNOWABLE)):
        values, modules = dict(session.values), session.modules.copy()
        try:
            action()
            if is_lmod and session.values.get("MODULEPATH") != values.get("MODULEPATH"):
                session.follow_hierarchy()
        except LoadError as error:
            failures.append(str(error))
            seen = session.modules.seen
            if is_lmod:
                session = new_session(state, is_lmod=True)
                session.modules.seen = seen
                break
            session.values, session.modules = values, modules
            session.modules.seen = seen
    return session, failures


def _actions(session: Session, words: Sequence[str], folder: str) -> list[Callable[[], None]]:
    harmless = _LMOD_FLAGS if session.is_lmod else _TCL_FLAGS
    program, *rest = (word for word in words if word not in harmless)
    flags = {*rest} & (_APPEND | _FORCE)
    rest = [word for word in rest if word not in flags]
    name = _ALIASES.get(rest[0], rest[0]) if rest else ""
    if program == "ml" and name not in _OTHERS:
        name, rest = "load", ["load", *rest]
    force, names = bool(flags & _FORCE), rest[1:]
    if any(word.startswith("--") or UNKNOWABLE in word for word in rest):
        raise NotUnderstoodError("its arguments cannot be told by reading")
    match [name, *names]:
        case ["load" | "try-load", *_] if not force:
            gone = [partial(session.unload, one[1:]) for one in names if one.startswith("-")]
            load = partial(session.load, is_optional=name == "try-load")
            return [*gone, *(partial(load, one) for one in names if not one.startswith("-"))]
        case ["unload", *_]:
            return [partial(session.unload, one, force=force) for one in names]
        case ["switch", old, new]:
            return [partial(session.switch_off, old), partial(session.load, new)]
        case ["switch", new]:
            return _actions(session, ["module", name, os.path.dirname(new) or new, new], folder)
        case ["purge"]:
            return [partial(session.purge, force=force)]
        case ["use" | "unuse", *_]:
            paths = [os.path.normpath(os.path.join(folder, p)) for p in ":".join(names).split(":")]
            if name == "unuse":
                return [partial(session.remove_from_path, "MODULEPATH", paths, ":")]
            first = not flags & _APPEND
            return [partial(session.add_to_path, "MODULEPATH", paths, ":", first=first)]
        case ["reset"] | ["restore"] if session.is_lmod and not _has_collection(session, name):
            if defaults := session.values.get("LMOD_SYSTEM_DEFAULT_MODULES"):
                loads = (partial(session.load, one) for one in re.findall("[^:, ]+", defaults))
                return [partial(session.purge, force=True), *loads]
    raise NotUnderstoodError("that command is not followed")


def _has_collection(session: Session, command: str) -> bool:
    folders = (f"{session.values.get('HOME', '')}/{one}" for one in (".lmod.d", ".config/lmod"))
    saved = (os.path.basename(path) for one in folders for path in files.paths_in(one))
    return command == "restore" and any(name.startswith("default") for name in saved)
