"""The table of hosts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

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


class Row(NamedTuple):
    status: str
    cells: list[str]
    # The date of the catalogue, if that marks its driver.
    catalogue_date: str


def row_of(host: HostSummary) -> Row:
    support = host.driver_support
    mark = _DRIVER_MARKS.get(support.state, "")
    cells = [
        host.name,
        ", ".join(host.groups[:]),
        gpu_list(host.gpus[:]) or "none",
        host.driver_version + mark,
        _environments(host.environments) or "none",
        ago(host.last_seen) + ("" if host.presence == "online" else f" ({host.presence})"),
        ", ".join(_notes(host)),
    ]
    return Row(host.status, cells, mark and support.catalogue_date)


def show_hosts(rows: Sequence[Row]) -> None:
    out = Printer()
    if not rows:
        out.line("No host matches, or none has reported yet.")
        return
    coloured = cache(status)
    out.table(
        ["Status", "Host", "Groups", "GPUs", "Driver", "Environments", "Seen", "Note"],
        ([coloured(row.status), *row.cells] for row in sorted(rows, key=lambda r: rank(r.status))),
        dispensable=["Groups"],
    )
    if date := max(row.catalogue_date for row in rows):
        out.line(plain(f"Driver catalogue of {date}.", "dim"))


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
