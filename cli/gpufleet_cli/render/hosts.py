"""The table of hosts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from gpufleet_cli.render.console import Printer, plain, status
from gpufleet_cli.render.gpus import gpu_list
from gpufleet_cli.render.output import ago
from gpufleet_compat.model.status import rank
from gpufleet_proto.fleet_pb2 import HostSummary
from gpufleet_proto.text import counted

_DRIVER_MARKS = {
    "end-of-life": " (end-of-life)",
    "insecure": " (insecure)",
    "unknown": " (unlisted)",
}


def show_hosts(hosts: Sequence[HostSummary]) -> None:
    out = Printer()
    if not hosts:
        out.line("No host matches, or none has reported yet.")
        return
    coloured = cache(status)
    out.table(
        ["Status", "Host", "Groups", "GPUs", "Driver", "Environments", "Seen", "Note"],
        (
            [
                coloured(host.status),
                host.name,
                ", ".join(host.groups[:]),
                gpu_list(host.gpus[:]) or "none",
                host.driver_version + _DRIVER_MARKS.get(host.driver_support.state, ""),
                _environments(host.environments) or "none",
                ago(host.last_seen) + ("" if host.presence == "online" else f" ({host.presence})"),
                ", ".join(_notes(host)),
            ]
            for host in sorted(hosts, key=lambda host: rank(host.status))
        ),
        dispensable=["Groups"],
    )
    if marked := [host for host in hosts if host.driver_support.state in _DRIVER_MARKS]:
        out.line(plain(f"Driver catalogue of {marked[0].driver_support.catalogue_date}.", "dim"))


def _environments(counts: Mapping[str, int]) -> str:
    return ", ".join([f"{counts[word]} {word}" for word in sorted(counts, key=rank)])


def _notes(host: HostSummary) -> Iterator[str]:
    if host.faults:
        yield from dict.fromkeys(fault.cause for fault in host.faults)
    if host.system.simulated:
        yield "simulated"
    if host.next_boot:
        yield "next boot at risk"
    if host.not_scanned:
        yield f"{counted(len(host.not_scanned), 'place')} not scanned"
