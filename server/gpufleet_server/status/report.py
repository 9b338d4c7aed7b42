"""The fleet's status: its hosts' concerns, merged, worst first, and cut to one screen."""

import glob
import heapq
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

from gpufleet_compat.catalogue.driver_support import catalogue_date
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.status_text import KINDS
from gpufleet_server.alerts import outlines
from gpufleet_server.alerts.outlines import Outlines
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import HostView
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.status import concerns
from gpufleet_server.status.concerns import HOSTS, Concern, quoted

MAX_ITEMS = 8
MAX_HOSTS = 3
MAX_SUMMARY_CHARACTERS = 200


def status(fleet: Fleet, request: pb.StatusRequest) -> pb.StatusReply:
    hosts = fleet.select(
        Filter(request.selection).refusing("status", "owners", "statuses", "software")
    )
    return status_of(fleet, hosts, outlines.of_hosts(fleet.database, hosts), in_full=request.all)


def status_of(
    fleet: Fleet, hosts: Sequence[HostView], alerts: Outlines, *, in_full: bool = False
) -> pb.StatusReply:
    found: defaultdict[Concern, list[str]] = defaultdict(list)
    for host, own in concerns.of_hosts(fleet, hosts, alerts):
        for concern in own:
            found[concern].append(host.label)
    by_kind: dict[str, list[tuple[Concern, list[str]]]] = {kind: [] for kind in KINDS}
    for entry in found.items():
        by_kind[entry[0].kind].append(entry)
    most = len(found) if in_full else MAX_ITEMS
    worst = [heapq.nsmallest(most, entries, _urgency) for entries in by_kind.values()]
    # The kinds take turns, so that a flood of one hides no other.
    shown = set([entry[0] for turn in zip_longest(*worst) for entry in turn if entry][:most])
    return pb.StatusReply(
        items=(_item(*entry, in_full) for entry in paced(chain(*worst)) if entry[0] in shown),
        hosts_by_kind={
            kind: len({name for _, names in entries for name in names})
            for kind, entries in by_kind.items()
        },
        items_left_out=len(found) - len(shown),
        hosts=len(hosts),
        silenced_alerts=sum(alert.silenced for own in alerts.values() for alert in own),
        catalogue_date=catalogue_date(),
    )


def _urgency(entry: tuple[Concern, list[str]]) -> tuple[int, int]:
    concern, hosts = entry
    return concern.rank, -len(hosts)


def _item(concern: Concern, hosts: list[str], in_full: bool) -> pb.StatusItem:
    flags = "".join(f" --host {quoted(glob.escape(name))}" for name in hosts[:MAX_HOSTS])
    summary = concern.summary
    if not in_full and len(summary) > MAX_SUMMARY_CHARACTERS:
        summary = textwrap.shorten(summary, MAX_SUMMARY_CHARACTERS, placeholder=" ...")
    return pb.StatusItem(
        kind=concern.kind,
        hosts=hosts if in_full else hosts[:MAX_HOSTS],
        host_count=len(hosts),
        summary=summary,
        next_step=concern.next_step.replace(HOSTS, "" if hosts[MAX_HOSTS:] else flags),
    )
