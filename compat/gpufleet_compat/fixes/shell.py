"""A step as lines to paste into a shell. Every part that came from a workstation is quoted."""

import shlex
from collections.abc import Sequence

from gpufleet_compat.fixes import installers, quoting
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.verdicts_pb2 import Step

# Where a variable goes if the environment has no activation.
LOGIN_SCRIPT = "~/.bashrc"


def lines(environment: Environment, os: str, step: Step) -> list[str]:
    """Return the lines for a step, or none where no command would do it."""
    if step.packages:
        return [quoting.line(os, words) for words in installers.commands(environment, step, os)]
    match step.action:
        case "set" | "prepend" if os == "windows":
            return [quoting.line(os, words) for words in saving_in_conda(environment, step)]
        case "set" | "prepend" | "module":
            script = activation_script(environment)
            target = script if script == LOGIN_SCRIPT else shlex.quote(script)
            folder = [f"mkdir -p {shlex.quote(paths.parent(script))}"]
            appending = f"echo {shlex.quote(export_statement(step))} >> {target}"
            return [*(folder if environment.kind == "conda" else []), appending]
        case "link" if step.patterns:
            source, folder_name = shlex.quote(step.value), shlex.quote(step.path)
            return [f"ln -sf {source}/{_braces(step.patterns)} {folder_name}/"]
        case "link":
            return [quoting.line(os, ["ln", "-s", step.value, step.path])]
        case "copy":
            sources = (paths.join(step.value, pattern) for pattern in step.patterns)
            return [quoting.line(os, ["xcopy", "/y", "/i", files, step.path]) for files in sources]
        case "admin":
            return [quoting.line(os, step.words if os == "windows" else ["sudo", *step.words])]
    return []


def activation_script(environment: Environment) -> str:
    """Return the script that takes the environment's variables on Linux."""
    if environment.kind == "conda":
        return f"{environment.path}/etc/conda/activate.d/zz_gpufleet.sh"
    return f"{environment.path}/bin/activate" if environment.kind == "venv" else LOGIN_SCRIPT


def export_statement(step: Step) -> str:
    if step.action == "module":
        return shlex.join(["module", *step.words])
    rest = f"${{{step.name}:+:${step.name}}}" if step.action == "prepend" else ""
    return f"export {step.name}={shlex.quote(step.value)}{rest}"


def saving_in_conda(environment: Environment, step: Step) -> list[installers.Words]:
    """Return the command for Windows, where only conda keeps variables for one environment."""
    if environment.manager != "conda" or step.action != "set":
        return []
    saving = ["conda", "env", "config", "vars", "set", "-p", environment.path]
    return [[*saving, f"{step.name}={step.value}"]]


def _braces(patterns: Sequence[str]) -> str:
    """Join patterns into one: a/lib/* and b/lib/* become {a,b}/lib/*."""
    if len(patterns) == 1:
        return patterns[0]
    parts = [pattern.partition("/") for pattern in patterns]
    if len(endings := {slash + tail for _, slash, tail in parts}) == 1:
        return "{" + ",".join(head for head, _, _ in parts) + "}" + endings.pop()
    return "{" + ",".join(patterns) + "}"
