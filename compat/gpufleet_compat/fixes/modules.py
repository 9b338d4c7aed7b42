"""The fix for libraries that an environment module has."""

from collections.abc import Callable
from dataclasses import replace

from gpufleet_compat.fixes import steps
from gpufleet_compat.model.findings import Fix
from gpufleet_compat.model.launches import after_module
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import ModuleOutcome

_MAX_MODULES = 3


def by_modules(stack: Stack, lacks: Callable[[Stack], set[str]]) -> Fix | None:
    """Return the fewest `module` commands after which the stack lacks nothing, if any do."""
    environment = stack.environment
    offers = [
        one for one in environment.modules.outcomes if one.words[:1] in (["load"], ["switch"])
    ]
    chosen: list[ModuleOutcome] = []
    while offers and lacks(stack) and len(chosen) < _MAX_MODULES:
        trials = [replace(stack, launch=after_module(environment, stack.launch, o)) for o in offers]
        useful = [i for i, trial in enumerate(trials) if lacks(stack) - lacks(trial)]
        if not useful:
            return None
        best = min(useful, key=lambda index: len(lacks(trials[index])))
        stack = trials[best]
        chosen.append(offers[best])
        # Two versions of one module cannot be loaded together.
        taken = offers[best].words[-1].rpartition("/")[0]
        offers = [one for one in offers if one.words[-1].rpartition("/")[0] != taken]
    if not chosen or lacks(stack):
        return None
    names = " and ".join(outcome.words[-1] for outcome in chosen)
    advice = f"Load the module{'s' * (len(chosen) > 1)} {names} when the environment is activated."
    return steps.fix(stack, advice, *(steps.module(*outcome.words) for outcome in chosen))
