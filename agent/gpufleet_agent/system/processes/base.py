"""A running Python program, which shows what is in use and how its owner really starts it."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import VariableSource
from gpufleet_proto.variables import is_allowed


@dataclass
class PythonProcess:
    # An interpreter, a prefix or a site folder. Only a child process may resolve it.
    hint: str
    pid: int
    uid: int
    source: VariableSource


def process_source(variables: Mapping[str, str]) -> VariableSource:
    allowed = {
        name: files.printable_path(value) for name, value in variables.items() if is_allowed(name)
    }
    return VariableSource(
        kind=VariableSource.PROCESS, origin="a running process", variables=allowed
    )
