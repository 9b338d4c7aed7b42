"""What changed among an environment's distributions, and which of them a verdict finds broken."""

from gpufleet_compat.addon import addon_of
from gpufleet_compat.model import launches
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import AlteredFile, Distribution, Environment
from gpufleet_proto.verdicts_pb2 import Verdict

_MAX_FILES = 3


def distribution_facts(old: Environment, new: Environment) -> tuple[dict[str, str], dict[str, str]]:
    """Return the facts of each side by name: versions, altered files and missing modules."""
    before, after = _imported(old), _imported(new)
    return _facts(before, after), _facts(after, before)


def broken_addons(verdict: Verdict) -> set[str]:
    """Return the distributions with a `broken` finding. "" stands for the framework or host."""
    return {addon_of(found, verdict) for found in verdict.findings if found.status == "broken"}


def breaks_more(earlier: Verdict, verdict: Verdict) -> bool:
    """Return True if only add-ons were broken, and now another one is, or the framework."""
    was_broken = broken_addons(earlier)
    was_usable = bool(was_broken) and "" not in was_broken
    return was_usable and bool(broken_addons(verdict) - was_broken)


def _imported(environment: Environment) -> dict[str, Distribution]:
    sites = launches.Imports(environment, launches.activated(environment)).sites
    return {one.package.name: one for site in reversed(sites) for one in site.distributions}


def _facts(side: dict[str, Distribution], other: dict[str, Distribution]) -> dict[str, str]:
    """Return one side's facts. A fault on the other side alone shows what was, or is, sound."""
    facts: dict[str, str] = {}
    for name, theirs in other.items():
        # One that is listed only for a fault is still there without it.
        if name in side or not _is_always_listed(theirs):
            facts |= dict.fromkeys(_faults(theirs), "installed")
    for name, distribution in side.items():
        if name in other or _is_always_listed(distribution):
            facts[name] = distribution.package.version
        if name in other or not _is_always_listed(distribution):
            facts |= _faults(distribution)
    return facts


def _is_always_listed(distribution: Distribution) -> bool:
    has_fault = distribution.altered_files or distribution.missing_imports
    return bool(distribution.frameworks) or not has_fault


def _faults(distribution: Distribution) -> dict[str, str]:
    name = distribution.package.name
    altered = distribution.altered_files[:_MAX_FILES]
    return {
        **{f"{paths.name(file.path)} of {name}\0{file.path}": _state(file) for file in altered},
        **{f"module {missing.module}": "" for missing in distribution.missing_imports},
    }


def _state(file: AlteredFile) -> str:
    if file.HasField("written_by"):
        return f"overwritten by {file.written_by.name} {file.written_by.version}"
    if not file.HasField("bytes"):
        return ""
    return "cut short" if file.cut_short else "altered"
