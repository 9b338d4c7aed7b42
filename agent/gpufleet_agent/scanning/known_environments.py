"""Reconciles what the agent remembers of an environment with a new scan of it."""

import time
from collections.abc import Sequence

from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Build, Environment, Probe, Site
from gpufleet_proto.scan_pb2 import KnownEnvironment, ScanReply

FORGET_AFTER_SECONDS = 30 * 24 * 3600
# Job scripts go on loading a module by name, so its removal is a failure for a while.
REPORT_REMOVED_SECONDS = 7 * 24 * 3600


def reconcile(
    path: str, reply: ScanReply, known: KnownEnvironment, anchors: Sequence[str]
) -> Environment | None:
    """Return the facts to report, or None if the environment is deleted or holds no framework.

    `anchors` are folders that nobody deletes along with an environment, such as a home.
    """
    is_removed = reply.environment.probe.state == Probe.ABSENT
    if reply.HasField("environment") and not is_removed:
        return _remember(reply, known)
    problem = reply.error or (_why_out_of_reach(path, reply, known, anchors) if known.kind else "")
    if not problem and not is_removed:
        return None
    known.out_of_reach_since = known.out_of_reach_since or int(time.time())
    if not problem:
        return None if is_long_removed(known) else _removed(path, known)
    if not reply.error and time.time() - known.out_of_reach_since > FORGET_AFTER_SECONDS:
        return None
    return unreadable(path, known, problem)


def is_long_removed(known: KnownEnvironment) -> bool:
    return time.time() - known.out_of_reach_since > REPORT_REMOVED_SECONDS


def _removed(path: str, known: KnownEnvironment) -> Environment:
    environment = unreadable(path, known, "its modulefile is gone")
    environment.probe.CopyFrom(files.absent())
    environment.modules.provided_by.append(known.module)
    return environment


def _remember(reply: ScanReply, known: KnownEnvironment) -> Environment:
    environment = reply.environment
    environment.owner = known.owner
    known.kind, known.mount_point, known.out_of_reach_since = environment.kind, reply.mount_point, 0
    known.module = "".join(environment.modules.provided_by[-1:])
    known.frameworks.clear()
    known.frameworks.update(frameworks_of(environment))
    return environment


def frameworks_of(environment: Environment) -> dict[str, str]:
    return {build.framework: build.version for site in environment.sites for build in site.builds}


def unreadable(path: str, known: KnownEnvironment, reason: str) -> Environment:
    """Return an environment with only what is remembered of it, marked as not read."""
    probe = files.unreadable(reason)
    builds = [
        Build(framework=framework, version=version, probe=probe)
        for framework, version in sorted(known.frameworks.items())
    ]
    site = Site(path=path, role=Site.OWN, probe=probe, builds=builds)
    return Environment(path=path, owner=known.owner, kind=known.kind, probe=probe, sites=[site])


def _why_out_of_reach(
    path: str, reply: ScanReply, known: KnownEnvironment, anchors: Sequence[str]
) -> str:
    if known.mount_point not in (reply.mount_point, path):
        return f"{known.mount_point} is not mounted"
    for anchor in anchors:
        above = anchor != path and files.is_under(path, anchor)
        if above and not files.is_under(reply.nearest_folder, anchor):
            return f"{anchor} is not there"
    return ""
