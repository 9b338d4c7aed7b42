"""Reads Jupyter kernels, which name an interpreter and usually do not activate its environment."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from string import Template

from gpufleet_agent.layouts import environment_of_interpreter, is_interpreter
from gpufleet_agent.locators import places
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import VariableSource
from gpufleet_proto.variables import is_allowed

_MAX_KERNELS = 200


@dataclass
class Kernel:
    spec: str
    environment: str
    variables: dict[str, str]
    activates: bool

    def variable_source(self, inherited: Mapping[str, str]) -> VariableSource:
        return VariableSource(
            kind=VariableSource.JUPYTER_KERNEL,
            origin=self.spec,
            activates=self.activates,
            variables={
                name: files.printable_path(Template(value).safe_substitute(inherited))
                for name, value in self.variables.items()
                if is_allowed(name) and isinstance(value, str)
            },
        )


def kernel_environments(home: str) -> Iterator[str]:
    return (kernel.environment for kernel in kernels_of(home))


def kernels_of(home: str) -> list[Kernel]:
    """Return a user's kernels, except those inside an environment, which need it activated."""
    roots = places.jupyter_folders(home)
    folders = [path for root in roots for path in files.paths_in(f"{root}/kernels")]
    kernels = (_read_kernel(files.join(folder, "kernel.json")) for folder in folders[:_MAX_KERNELS])
    return [kernel for kernel in kernels if kernel]


def _read_kernel(spec: str) -> Kernel | None:
    try:
        content = json.loads(files.read_text_or_empty(spec, limit=64 << 10))
        command, variables = [str(word) for word in content["argv"]], dict(content.get("env") or {})
        if os.path.isabs(command[0]) and is_interpreter(command[0]):
            return Kernel(spec, environment_of_interpreter(command[0]), variables, False)
        if command[1] == "run" and command[2] in ("-p", "--prefix"):
            return Kernel(spec, files.real_path(command[3]), variables, True)
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    return None
