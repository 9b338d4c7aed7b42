"""Whether the module that provides a framework can be loaded."""

from collections.abc import Iterator

from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.stack import Stack
from gpufleet_proto.verdicts_pb2 import Finding


def module_loads(stack: Stack, _host_gpu: HostGpu) -> Iterator[Finding]:
    modules = stack.environment.modules
    if modules.provided_by and modules.failures:
        yield finding(
            "broken",
            "package-conflict",
            f"The module {modules.provided_by[-1]} cannot be loaded: {modules.failures[0]}.",
            evidence=[f"It is loaded with: module load {' '.join(modules.provided_by)}"],
            symptom="module load ends with an error",
            fix=Fix(f"Restore what it needs, or correct {stack.environment.path}."),
        )
