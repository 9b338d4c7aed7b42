"""What the agent remembers of an environment, and how that squares with a new reading."""

import time
from collections.abc import Sequence

from gpufleet_agent import files
from gpufleet_agent.scanning.running import Running
from gpufleet_agent.system import processes
from gpufleet_proto.facts_pb2 import Build, Environment, Site, VariableSource
from gpufleet_proto.scan_pb2 import KnownEnvironment, ScanReply

MAX_PROCESSES = 3
FORGET_AFTER_SECONDS = 30 * 24 * 3600


def learn(known: KnownEnvironment, running: Sequence[Running]) -> bool:
    """Keeps the variables of those that set a library path not seen before, if there are any."""
    name, since = processes.LIBRARY_PATH, known.scripts_changed_at
    seen = {one.variables[name] for one in known.processes}
    # Dating a job reads each of its ancestors, and most looks find nothing to learn.
    if all(one.source.variables.get(name) in (None, "", *seen) for one in running):
        return False
    distinct = {
        path: one.source
        for one in running
        if (path := one.source.variables.get(name))
        and (not since or processes.variables_set_at(one.pid) > since)
    }
    # With more of them than are kept, each would push another out at every look.
    new = [distinct[path] for path in sorted(distinct)[:MAX_PROCESSES] if path not in seen]
    known.processes.extend(new)
    del known.processes[:-MAX_PROCESSES]
    return bool(new)


def reconcile(
    path: str, reply: ScanReply, known: KnownEnvironment, anchors: Sequence[str]
) -> Environment | None:
    """The facts to report, or None if the environment is deleted or holds no framework.

    `anchors` are folders that nobody deletes along with an environment, such as a home.
    """
    if reply.HasField("environment"):
        return _remember(reply, known)
    trouble = reply.error or (_why_out_of_reach(path, reply, known, anchors) if known.kind else "")
    if not trouble:
        return None
    known.out_of_reach_since = known.out_of_reach_since or int(time.time())
    if not reply.error and time.time() - known.out_of_reach_since > FORGET_AFTER_SECONDS:
        return None
    probe = files.unreadable(trouble)
    builds = [
        Build(framework=framework, version=version, probe=probe)
        for framework, version in sorted(known.frameworks.items())
    ]
    site = Site(path=path, role=Site.OWN, probe=probe, builds=builds)
    return Environment(path=path, owner=known.owner, kind=known.kind, probe=probe, sites=[site])


def _remember(reply: ScanReply, known: KnownEnvironment) -> Environment:
    environment = reply.environment
    environment.owner = known.owner
    known.kind, known.mount_point, known.out_of_reach_since = environment.kind, reply.mount_point, 0
    known.frameworks.clear()
    for site in environment.sites:
        known.frameworks.update({build.framework: build.version for build in site.builds})
    return environment


def forget_processes_if_outdated(environment: Environment, known: KnownEnvironment) -> None:
    # It loads OpenSSL, which `check` can mostly do without.
    from gpufleet_proto.digest import digest

    scripts = [one for one in environment.variable_sources if one.kind != VariableSource.PROCESS]
    scripts_digest = digest(*(one for one in scripts if processes.LIBRARY_PATH in one.variables))
    if known.scripts_digest not in (b"", scripts_digest):
        known.scripts_changed_at = time.time()
        del known.processes[:]
        del environment.variable_sources[len(scripts) :]
    known.scripts_digest = scripts_digest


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
