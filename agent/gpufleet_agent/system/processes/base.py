"""A running Python program, which shows what is in use and how its owner really starts it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpufleet_agent.system import files
from gpufleet_common.gpu_packages import GPU_PACKAGES
from gpufleet_proto.facts_pb2 import VariableSource
from gpufleet_proto.variables import is_allowed

_PACKAGE_FOLDER = re.compile(r"-packages[/\\](\w+)[/\\]")


@dataclass
class PythonProcess:
    # An interpreter, a prefix or a site folder. Only a child process may resolve it.
    hint: str
    pid: int
    uid: int
    source: VariableSource
    # The process that started it, or its launcher.
    parent: int


def process_source(variables: Mapping[str, str]) -> VariableSource:
    allowed = {
        name: files.printable_path(value) for name, value in variables.items() if is_allowed(name)
    }
    return VariableSource(
        kind=VariableSource.PROCESS, origin="a running process", variables=allowed
    )


def frameworks_in(loaded_files: str) -> set[str]:
    """Return the declared GPU packages that these files belong to. jaxlib's are those of jax."""
    folders = set(_PACKAGE_FOLDER.findall(loaded_files))
    names = (package.name for package in GPU_PACKAGES)
    return {name for name in names if {name, f"{name}lib", f"{name}_core"} & folders}
