"""Reports for a server that takes no partial ones, and so needs all in one message."""

from collections.abc import Sequence
from copy import deepcopy

from gpufleet_agent.scanning import known_environments, quota
from gpufleet_agent.scanning.packed_environments import PackedEnvironment
from gpufleet_proto.agent_pb2 import ReportRequest
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.images import add_environment
from gpufleet_proto.scan_pb2 import KnownEnvironment

# Ends the digest of a report that was cut down, so that an upgraded server gets the rest.
CUT = b"cut"
_NO_ROOM = "the host has more environments than this server takes; upgrade the server"


def whole_report(rest: ReportRequest, environments: Sequence[PackedEnvironment]) -> ReportRequest:
    """Return the report with its environments. Those that do not fit are marked as not read."""
    report = deepcopy(rest)
    left_out: set[bytes] = set()
    if sum(packed.size for packed in environments) > quota.MAX_BYTES + quota.MAX_BYTES_OF_NAMES:
        sizes = {packed.digest: packed.size for packed in environments}
        in_order = quota.in_fair_order(sizes, {p.digest: p.unpack().owner for p in environments})
        left_out.update(quota.split(in_order, sizes, len(sizes), quota.MAX_BYTES)[1])
        report.digest += CUT
    for packed in environments:
        facts = packed.unpack()
        add_environment(report.snapshot, _unread(facts) if packed.digest in left_out else facts)
    return report


def _unread(environment: Environment) -> Environment:
    known = KnownEnvironment(owner=environment.owner, kind=environment.kind)
    known.frameworks.update(known_environments.frameworks_of(environment))
    unread = known_environments.unreadable(environment.path, known, _NO_ROOM)
    if environment.HasField("image"):
        unread.image.CopyFrom(environment.image)
    return unread
