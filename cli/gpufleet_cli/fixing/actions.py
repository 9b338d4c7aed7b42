"""Carries out the steps of a fix."""

import glob
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from gpufleet_agent.system import files
from gpufleet_cli.fixing import programs
from gpufleet_cli.fixing.programs import StepError
from gpufleet_cli.fixing.undo import Backup
from gpufleet_compat.fixes import quoting, shell
from gpufleet_compat.fixes.installers import Words
from gpufleet_compat.model.launches import os_of
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.text import printable
from gpufleet_proto.verdicts_pb2 import Step


def lines(environment: Environment, step: Step) -> list[str]:
    """Return what a step does, as the commands that would do the same."""
    if step.action == "edit":
        return [f"In {step.path}, change {step.name} to {step.value}"]
    system = os_of(environment)
    quoted = [quoting.line(system, words) for words in _commands(environment, step)]
    quoted = quoted or shell.lines(environment, system, step)
    if all(map(quoting.is_safe, quoted)):
        return quoted
    # No shell could take this path, but none is used.
    return [printable(f"({step.action} {' '.join(step.packages) or step.value})")]


def require_possible(environment: Environment, steps: Sequence[Step]) -> None:
    """Raise InputError if a program is missing, or a step would write outside the environment."""
    for step in steps:
        for words in _commands(environment, step):
            programs.locate(words, environment)
        is_placed = step.path and step.action != "edit"
        if is_placed and not files.is_under(os.path.realpath(step.path), environment.path):
            raise InputError(
                f"{step.path} is not in {environment.path}, and others may use it. "
                "Run gpufleet fix on the environment that holds it."
            )


def files_written(environment: Environment, steps: Sequence[Step]) -> list[str]:
    """Return the files that are written in place, or lie outside the environment."""
    records = Path(environment.path, "conda-meta").glob("*")
    written = [str(path) for path in records if path.suffix != ".json" and path.is_file()]
    written += [os.path.realpath(step.path) for step in steps if step.action == "edit"]
    if os_of(environment) == "linux":
        written.append(_script(environment))
    return list(dict.fromkeys([*written, *programs.project_files(environment)]))


def resolve(environment: Environment, steps: Sequence[Step], backup: Backup) -> None:
    """Have the installers resolve every step, and install nothing. Raises StepError."""
    try:
        for words in (words for step in steps for words in _commands(environment, step)):
            if trial := programs.trial_of(words):
                programs.resolve(trial, environment)
    finally:
        backup.rewind(programs.project_files(environment))


def carry_out(environment: Environment, step: Step) -> None:
    """Raises StepError."""
    try:
        if commands := _commands(environment, step):
            for words in commands:
                programs.run(words, environment)
        elif step.action in ("set", "prepend", "module"):
            _append(_script(environment), shell.export_statement(step))
        elif step.action == "edit":
            _edit(step)
        else:
            _place(step, os.symlink if step.action == "link" else shutil.copy2)
    except OSError as error:
        raise StepError(f"{error.filename or 'The system refused'}: {error.strerror}.") from None


def _commands(environment: Environment, step: Step) -> list[Words]:
    if step.packages:
        return programs.commands(environment, step)
    return shell.saving_in_conda(environment, step) if os_of(environment) == "windows" else []


def _script(environment: Environment) -> str:
    return os.path.realpath(os.path.expanduser(shell.activation_script(environment)))


def _append(script: str, statement: str) -> None:
    os.makedirs(os.path.dirname(script), exist_ok=True)
    with open(script, "a+", encoding="utf-8", errors="surrogateescape") as file:
        file.seek(0)
        is_mid_line = file.read()[-1:] not in ("", "\n")
        file.write("\n" * is_mid_line + statement + "\n")


def _edit(step: Step) -> None:
    content, old = Path(step.path).read_bytes(), step.name.encode()
    if content.count(old) != 1:
        raise StepError(f"{step.path} does not hold {step.name} exactly once.")
    Path(step.path).write_bytes(content.replace(old, step.value.encode()))


def _place(step: Step, make: Callable[[str, str], object]) -> None:
    """Link or copy the step's files."""
    targets = {} if step.patterns else {step.path: step.value}
    for pattern in step.patterns:
        for source in sorted(glob.glob(os.path.join(glob.escape(step.value), pattern))):
            targets[os.path.join(step.path, os.path.basename(source))] = source
    if not targets:
        raise StepError(f"{step.value} has no {' or '.join(step.patterns)}.")
    for target, source in targets.items():
        os.makedirs(os.path.dirname(target), exist_ok=True)
        # Writing into it would also change the copy that is kept for going back.
        Path(target).unlink(missing_ok=True)
        make(source, target)
