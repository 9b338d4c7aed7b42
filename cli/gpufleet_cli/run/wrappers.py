"""Commands that start another: `env`, `uv run`, `conda run` and their like."""

import ast
import os
import re
import shlex
import sys
from collections.abc import Sequence

from gpufleet_agent.system import files
from gpufleet_cli.run.command import Command, NotFollowedError

_UV_OPTIONS = """-w --with --with-editable --with-requirements --extra --no-extra --group --no-group
    --only-group --no-editable-package --env-file --package --python-platform --index
    --default-index -i --index-url --extra-index-url -f --find-links --index-strategy
    --keyring-provider -P --upgrade-package --upgrade-group --resolution --prerelease
    --prerelease-package --fork-strategy --exclude-newer --exclude-newer-package --link-mode
    --no-sources-package --reinstall-package -C --config-setting --config-settings-package
    --no-build-isolation-package --no-build-package --no-binary-package --cache-dir
    --refresh-package -p --python --color --allow-insecure-host --directory --project
    --config-file"""
_MAMBA_OPTIONS = "-n --name -p --prefix --cwd -r --root-prefix -e --env -a --attach --label"
# The tools that have a `run`, each with its options that take a value.
MANAGERS = {
    "uv": _UV_OPTIONS,
    "conda": "-n --name -p --prefix --cwd",
    "mamba": _MAMBA_OPTIONS,
    "micromamba": _MAMBA_OPTIONS,
    "pixi": "-e --environment -m --manifest-path --color",
    "poetry": "-C --directory -P --project",
    "pdm": "-p --project --venv",
    "pipenv": "--python",
}
# These start a command on this machine, with the variables that they got.
PREFIXES = {"nohup", "nice", "ionice", "time", "timeout", "taskset", "numactl", "stdbuf", "setsid"}
_MARK = "gpufleet:"
_PRINT_STATE = f"import os;print('{_MARK}'+ascii((dict(os.environ),os.getcwd())))"
_PATIENCE_SECONDS = 5


def after_env(command: Command) -> Command:
    words, variables, folder = list(command.words[1:]), dict(command.variables), command.folder
    while words and (words[0].startswith("-") or "=" in words[0]):
        word = words.pop(0)
        if option := re.fullmatch(r"(-[uCS]|--unset|--chdir|--split-string)=?(.*)", word, re.S):
            value = option[2] or (words.pop(0) if words else "")
            if option[1] in ("-u", "--unset"):
                variables.pop(value, None)
            elif option[1] in ("-C", "--chdir"):
                folder = command.absolute(value)
            else:
                words[:0] = shlex.split(value)
        elif word in ("-", "-i", "--ignore-environment"):
            variables.clear()
        elif not word.startswith("-"):
            name, _, value = word.partition("=")
            variables[name] = value
        elif word != "--":
            raise NotFollowedError(f"env's option {word} is not understood")
    return Command(words, variables, folder)


def after_prefix(command: Command) -> Command:
    """Return the command from its first word that names a program. Options name none."""
    rests = (command.with_words(*command.words[i:]) for i in range(1, len(command.words)))
    return next((rest for rest in rests if rest.program()), command.with_words())


def after_manager(name: str, command: Command) -> Command | None:
    """Return what `uv run` or its like would start, or None if this is no `run`.

    The tool itself is asked, by having it run a program that prints its variables: only it knows
    which environment it picks, and uv and pixi install that first.
    """
    words = command.words
    verb = _first_argument(words, 1, MANAGERS[name])
    if list(words[verb : verb + 1]) != ["run"]:
        return None
    start = _first_argument(words, verb + 1, MANAGERS[name])
    options, job = list(words[:start]), list(words[start:])
    if not job:
        return None
    if name == "uv":
        options, job = _as_uv_runs_it(options, job, command)
    elif name == "pixi" and " " in job[0]:
        job = ["sh", "-c", " ".join(job)]
    probe = command.with_words(*options, sys.executable, "-I", "-S", "-c", _PRINT_STATE)
    variables, folder = ast.literal_eval(_ask(probe))
    if name == "uv" and not os.path.isdir(variables.get("VIRTUAL_ENV", folder)):
        raise NotFollowedError("uv makes a temporary environment for it")
    return Command(job, variables, folder)


def _first_argument(words: Sequence[str], index: int, with_value: str) -> int:
    while index < len(words) and words[index].startswith("-") and words[index] != "-":
        index += 2 if words[index] in with_value.split() else 1
    return index


def _as_uv_runs_it(
    options: list[str], job: list[str], command: Command
) -> tuple[list[str], list[str]]:
    """Spell out the `python` that uv puts before a script or a module."""
    kept = [word for word in options if word not in ("-m", "--module", "-s", "--script")]
    if {"-m", "--module"}.intersection(options):
        return kept, ["python", "-m", *job]
    if kept == options and not job[0].endswith((".py", ".pyw")) and job[0] != "-":
        return options, job
    script = command.absolute(job[0])
    if re.search(r"^# /// script\s*$", files.read_text_or_empty(script), re.MULTILINE):
        raise NotFollowedError("uv makes an environment from the script's own list of packages")
    # uv looks for the project from the script's folder.
    is_chosen = any(word.startswith(("--project", "--no-project")) for word in kept)
    if os.path.dirname(job[0]) and not (is_chosen or command.variables.get("UV_PROJECT")):
        kept[1:1] = ["--project", os.path.dirname(job[0])]
    return kept, ["python", *job]


def real_interpreter(shim: Command) -> str:
    """Return the Python that a shim such as pyenv's, or Windows' `py`, would start."""
    code = f"import sys;print('{_MARK}'+ascii(sys.executable))"
    return str(ast.literal_eval(_ask(shim.with_words(*shim.words, "-c", code))))


def _ask(command: Command) -> str:
    """Run a command, and return the line that it marks. Its other output is dropped."""
    import subprocess

    tool = os.path.basename(command.words[0])
    with subprocess.Popen(
        [command.program() or tool, *command.words[1:]],
        env=command.variables,
        cwd=command.folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            output, _ = process.communicate(timeout=_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            if sys.stderr and sys.stderr.isatty():
                print(f"gpufleet: waiting for {tool} to prepare the environment", file=sys.stderr)
            output, _ = process.communicate()
    if marked := re.search(rf"{_MARK}([('\"].*)", output.decode(errors="replace")):
        return marked[1].strip()
    raise NotFollowedError(f"{tool} did not say which environment it would use")
