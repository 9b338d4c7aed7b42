"""Follows a command to the Python programs that it would start."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpufleet_agent import layouts
from gpufleet_agent.system import files
from gpufleet_cli.run import wrappers
from gpufleet_cli.run.command import Command, NotFollowedError
from gpufleet_proto.variables import UNKNOWABLE

MAX_DEPTH = 12
MAX_SCRIPT_BYTES = 256 << 10
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_BUILT_IN = {"cd", "set", "echo", "printf", "source", ".", "eval", "module", "hash", "trap", "exit"}
_INSTALLS = re.compile(
    r"\b(?:pip[\d.]*|uv|conda|mamba|micromamba|pixi|poetry|gpufleet)\b(?: -\S+)*(?: pip| env)? "
    r"(?:install|uninstall|sync|add|remove|update|create|fix)\b"
)


class Job(NamedTuple):
    """One start of a Python interpreter."""

    interpreter: str
    # As Python heeds them: -s, -E and -I are spelt as variables.
    variables: Mapping[str, str]
    folder: str
    # What it runs: scripts, and code from -c or -m. With neither, it could import anything.
    scripts: Sequence[str] = ()
    code: str = ""


def jobs_of(command: Command, depth: int = 0) -> Iterator[Job | NotFollowedError]:
    """Yield each job, or why it cannot be told. A program that is not Python yields nothing."""
    try:
        if depth > MAX_DEPTH:
            raise NotFollowedError("its scripts nest too deeply to follow")
        if command.words and (program := command.program()):
            for step in _next_steps(program, command):
                yield from [step] if isinstance(step, Job) else jobs_of(step, depth + 1)
    except NotFollowedError as error:
        yield error
    except OSError as error:
        yield NotFollowedError(files.reason(error))


def _next_steps(program: str, command: Command) -> Iterator[Job | Command]:
    name = os.path.basename(program)
    if os.name == "nt":
        name = os.path.splitext(name)[0].lower()
    arguments = command.words[1:]
    if name == "env":
        yield wrappers.after_env(command)
    elif name in wrappers.PREFIXES:
        yield wrappers.after_prefix(command)
    elif name in wrappers.MANAGERS:
        if inner := wrappers.after_manager(name, command):
            yield inner
    elif name == "gpufleet":
        if list(arguments[:1]) == ["run"]:
            yield wrappers.after_prefix(command)
    elif name in _SHELLS:
        yield from _in_shell(command)
    elif name == "py" and os.name == "nt":
        version = [word for word in arguments[:1] if re.match(r"-(\d|V:)", word)]
        python = wrappers.real_interpreter(command.with_words(program, *version))
        yield command.with_words(python, *arguments[len(version) :])
    elif os.path.basename(folder := os.path.dirname(program)) == "shims":
        python = program if name.startswith("python") else os.path.join(folder, "python")
        real = wrappers.real_interpreter(command.with_words(python))
        beside = os.path.join(os.path.dirname(real), name)
        yield command.with_words(real if python == program else beside, *arguments)
    elif interpreter := _shebang(program):
        yield command.with_words(*interpreter, program, *arguments)
    elif layouts.is_interpreter(program):
        yield _python_job(program, command)
    elif layouts.is_interpreter(real := files.real_path(program)):
        yield _python_job(real, command)
    elif os.path.basename(folder).lower() == "scripts" and program.lower().endswith(".exe"):
        # A console script on Windows. A venv has its Python beside it, and others one folder up.
        places = (os.path.join(place, "python.exe") for place in (folder, os.path.dirname(folder)))
        if found := next(filter(files.is_file, places), None):
            yield Job(found, command.variables, command.folder, *_named_in(arguments, command))


def _shebang(program: str) -> list[str]:
    """Return the interpreter and its one argument. A text file with neither is a shell script."""
    with files.open_regular(program) as file:
        start = file.read(512)
    if start.startswith(b"#!"):
        return os.fsdecode(start[2:].partition(b"\n")[0]).strip().split(maxsplit=1)
    return [] if b"\0" in start or os.name == "nt" else ["/bin/sh"]


def _in_shell(command: Command) -> Iterator[Command]:
    from gpufleet_agent.variables import commands

    words, flags = list(command.words[1:]), ""
    while words and words[0].startswith(("-", "+")):
        option = words.pop(0)
        flags += "l" if option == "--login" else "" if option.startswith("--") else option
        if re.fullmatch(r"[-+]\w*[oO]", option):
            del words[:1]
    if not words or "l" in flags or "i" in flags:
        raise NotFollowedError("a login or interactive shell may set any variable")
    if "c" in flags:
        code, words = words[0], words[1:] or ["sh"]
    else:
        code = files.read_text(command.absolute(words[0]), MAX_SCRIPT_BYTES) or ""
    # Installers write this for an interpreter whose path no #! line can hold. The rest is Python.
    if trampoline := re.match(r"#!.*\n('''exec' .*)", code):
        code = trampoline[1]
    for found in commands.commands_in(code, commands.Command(words, *command[1:])):
        if _INSTALLS.search(" ".join(found.words[:6])):
            raise NotFollowedError("the script changes packages before it starts the job")
        if found.words[0] not in _BUILT_IN:
            yield Command(*found)


def _python_job(interpreter: str, command: Command) -> Job:
    words, flags, code = list(command.words[1:]), "", ""
    scripts: list[str] = []
    while words and not (scripts or code):
        word = words.pop(0)
        if option := re.fullmatch(r"-([^-cmWX]*)([cmWX]?)(.*)", word, re.DOTALL):
            flags += option[1]
            value = option[3] or (words.pop(0) if option[2] and words else "")
            code = {"c": value, "m": f"import {value}.__main__"}.get(option[2], "")
            if word == "-":
                words = []
        else:
            scripts.append(command.absolute(word))
    variables = dict(command.variables)
    if "E" in flags or "I" in flags:
        for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE"):
            variables.pop(name, None)
    if "s" in flags or "I" in flags:
        variables["PYTHONNOUSERSITE"] = "1"
    if "S" in flags or variables.get("PYTHONHOME"):
        raise NotFollowedError("-S and PYTHONHOME change where Python looks for packages")
    if "i" in flags or UNKNOWABLE in "".join([code, *scripts]):
        return Job(interpreter, variables, command.folder)
    more_scripts, more_code = _named_in(words, command)
    code = "\n".join(filter(None, [code, more_code]))
    return Job(interpreter, variables, command.folder, [*scripts, *more_scripts], code)


def _named_in(arguments: Sequence[str], command: Command) -> tuple[list[str], str]:
    """Return the scripts and modules among the arguments, which a launcher like torchrun runs."""
    paths = [command.absolute(word) for word in arguments if word.endswith(".py")]
    modules = [name for flag, name in pairwise(arguments) if flag in ("-m", "--module")]
    imports = [
        f"import {name}.__main__" for name in modules if re.fullmatch(r"[^\W\d][\w.]*", name)
    ]
    return list(filter(files.is_file, paths)), "\n".join(imports)
