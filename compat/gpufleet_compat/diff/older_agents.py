"""A Snapshot as an agent that reads no distributions, or no containers, would have reported it.

What a newer agent sees for the first time is more knowledge, and no change to the host.
"""

from google.protobuf.message import Message

from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_proto.facts_pb2 import Environment, Probe, Snapshot

_NEWER_FIELDS = {
    *("distributions", "distributions_probe", "build_tools", "build_tools_probe", "linked"),
    *("symbols_probe", "other_needed", "doubtful_symbols"),
}


def as_older_agent_saw(newer: Snapshot, older: Snapshot) -> Snapshot:
    """Return `newer` without what the agent that reported `older` did not look for."""
    seen = Snapshot()
    seen.CopyFrom(newer)
    seen.reads_distributions = False
    _clear_newer_fields(seen)
    earlier = {environment.path: environment for environment in older.environments}
    kept = []
    for environment in seen.environments:
        _keep_known_packages(environment, earlier.get(environment.path))
        has_builds = any(site.builds for site in environment.sites)
        if has_builds or environment.path in earlier or environment.probe.state == Probe.UNREADABLE:
            kept.append(environment)
    del seen.environments[:]
    seen.environments.extend(kept)
    return seen


def reads_containers(snapshot: Snapshot) -> bool:
    return snapshot.reads_images or snapshot.HasField("container_runtime")


def without_containers(snapshot: Snapshot) -> Snapshot:
    newer = ("image_environments", "reads_images", "container_runtime")
    return Snapshot(**{f.name: value for f, value in snapshot.ListFields() if f.name not in newer})


def _keep_known_packages(environment: Environment, earlier: Environment | None) -> None:
    """Drop standalone packages, and others that may be listed only because the agent is newer."""
    before = earlier or environment
    names = {package.name for site in before.sites for package in site.packages}
    names |= {package.name for package in before.conda_packages}
    known = [framework for framework in FRAMEWORKS.values() if not framework.package.standalone]
    newer = FRAMEWORKS.keys() - {framework.name for framework in known}
    for packages in (environment.conda_packages, *(site.packages for site in environment.sites)):
        for index in reversed(range(len(packages))):
            name = packages[index].name
            if name not in names and not any(framework.owns(name) for framework in known):
                del packages[index]
    for site in environment.sites:
        for index in reversed(range(len(site.builds))):
            if site.builds[index].framework in newer:
                del site.builds[index]


def _clear_newer_fields(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name in _NEWER_FIELDS:
            message.ClearField(field.name)
        elif isinstance(value, Message):
            _clear_newer_fields(value)
        elif field.message_type and not hasattr(value, "items"):
            for item in value:
                _clear_newer_fields(item)
