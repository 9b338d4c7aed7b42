"""Whether the module that provides a framework can be loaded."""

from collections.abc import Iterator

from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Environment, Probe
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


def removed_module(environment: Environment) -> str:
    """Return the name of the module that provided an environment, if it has been removed."""
    is_gone = environment.probe.state == Probe.ABSENT
    return "".join(environment.modules.provided_by[-1:]) if is_gone else ""


def module_is_removed(environment: Environment) -> Finding:
    name = removed_module(environment)
    return finding(
        "broken",
        "package-conflict",
        f"The module {name} has been removed, so jobs that load it fail.",
        evidence=[f"{environment.path} is gone, and no other modulefile has that name."],
        symptom="module load ends with an error",
        fix=Fix("Restore it. If it was meant to go, accept the alert: it is listed for 7 days."),
    )
