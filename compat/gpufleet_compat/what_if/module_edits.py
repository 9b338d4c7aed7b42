"""Edits that remove an environment module, or make it the default, in a Snapshot."""

from gpufleet_compat.model import launches
from gpufleet_proto.facts_pb2 import Environment, Probe, Snapshot


def change_module(snapshot: Snapshot, action: str, name: str) -> dict[str, str]:
    """Apply "remove" or "default". Return, by environment, why the effect there is unknown."""
    doubts = {e.path: _change(e, action, name) for e in snapshot.environments}
    return {path: doubt for path, doubt in doubts.items() if doubt}


def _change(environment: Environment, action: str, name: str) -> str:
    modules = environment.modules
    if action == "remove" and name in modules.provided_by[-1:]:
        environment.probe.state = Probe.ABSENT
        return ""
    outcome = next((one for one in modules.outcomes if one.words == [action, name]), None)
    if outcome and modules.variables == launches.activated(environment).variables:
        # Past jobs ran with the module as it was.
        kept = [s for s in environment.variable_sources if s.kind != s.PROCESS]
        del environment.variable_sources[len(kept) :]
        environment.variable_sources.append(outcome.difference)
        modules.failures[:] = outcome.failures
        return ""
    if action == "remove":
        is_affected = any(f"{loaded}/".startswith(f"{name}/") for loaded in modules.loaded)
    else:
        is_affected = name.rpartition("/")[0] in modules.defaulted and name not in modules.loaded
    if is_affected or outcome:
        return f"What this change to {name} would give it is not among what its agent worked out."
    return ""
