"""A command that runs an environment's Python as its activation would."""

import os
import shlex

from gpufleet_agent.system import files
from gpufleet_agent.variables.sources import conda_scripts, conda_variable_files, saved_variables
from gpufleet_proto.facts_pb2 import Environment


def activation_script(environment: Environment) -> str:
    """What conda does is done here, since the conda that made it may not be at hand."""
    prefix = environment.path
    active = [os.environ.get(name) for name in ("CONDA_PREFIX", "VIRTUAL_ENV")]
    if prefix in (os.path.realpath(path) for path in active if path):
        return ""
    lines, scripts = [], []
    if environment.kind == "conda":
        variables = {"CONDA_PREFIX": prefix}
        for path in conda_variable_files(prefix):
            variables |= saved_variables(path)
        lines += [f"export {shlex.quote(f'{name}={value}')}" for name, value in variables.items()]
        lines.append(f'export PATH={shlex.quote(prefix)}/bin:"$PATH"')
        scripts = conda_scripts(prefix)
    elif environment.kind == "venv":
        scripts = list(
            filter(files.exists, [f"{prefix}/bin/activate", f"{prefix}/bin/postactivate"])
        )
    return "".join(
        f"{line}\n" for line in [*lines, *(f". {shlex.quote(path)}" for path in scripts)]
    )


def activated_python(environment: Environment, *arguments: str) -> list[str]:
    script = f'{activation_script(environment)}exec "$@"'
    return ["bash", "-c", script, "bash", environment.interpreter.path, *arguments]
