"""Whether an add-on with one library for each CUDA has the one that it picks."""

from collections.abc import Iterator

from gpufleet_compat.addon import Addon
from gpufleet_compat.fixes import steps
from gpufleet_compat.host_gpu import HostGpu
from gpufleet_compat.model.findings import Fix, finding
from gpufleet_compat.model.versions import minor_of
from gpufleet_proto.verdicts_pb2 import Finding


def has_module_for_cuda(addon: Addon, _host_gpu: HostGpu) -> Iterator[Finding]:
    selection, stack = addon.selection, addon.stack
    if not (selection.absent and stack):
        return
    cuda, variable = minor_of(stack.needs.cuda), selection.variable
    if selection.is_overridden:
        origin = addon.launch.last_to_set(variable)
        why = f"{origin} sets {variable} to {addon.launch.variables[variable]}."
    else:
        why = f"It goes by {stack.title}, which is built for CUDA {cuda}."
    if selection.nearest:
        advice = f"Have it load its library for CUDA {_dotted(selection.nearest)}."
        fix = steps.fix(stack, advice, steps.set_variable(variable, selection.nearest))
    else:
        fix = Fix(f"Install a release of {addon.name} that has a library for CUDA {cuda}.")
    yield finding(
        "broken",
        "package-conflict",
        f"{addon.title} picks {selection.absent}, which it does not have.",
        evidence=[why, f"It has libraries for CUDA {', '.join(map(_dotted, selection.offered))}."],
        symptom=f"Could not find the CUDA binary {selection.absent}, and its GPU operations fail",
        fix=fix,
    )


def _dotted(key: str) -> str:
    return f"{key[:-1]}.{key[-1]}"
