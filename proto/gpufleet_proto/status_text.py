"""The wording of the fleet's status, which the terminal, the page and the weekly mail share."""

from gpufleet_proto.fleet_pb2 import StatusItem, StatusReply
from gpufleet_proto.text import counted

# Worst first, each with its label.
KINDS = {
    "gpu": "faulty GPU",
    "alert": "alert",
    "environment": "broken in use",
    "reboot": "reboot",
    "silent": "silent",
    "driver": "insecure driver",
    "unknown": "not judged",
    "agent": "old agent",
}


def headline(status: StatusReply) -> str:
    if not status.hosts:
        return "No host has reported yet, or none matches."
    counts = status.hosts_by_kind
    if parts := [f"{label} {counts[kind]:,}" for kind, label in KINDS.items() if counts.get(kind)]:
        return f"Hosts, of {status.hosts:,}: {', '.join(parts)}."
    return f"Nothing needs attention on {counted(status.hosts, 'host')}."


def hosts_text(item: StatusItem) -> str:
    more = item.host_count - len(item.hosts)
    return ", ".join(item.hosts) + (f" and {more:,} more" if more else "")


def footnote(status: StatusReply) -> str:
    notes = [
        status.items_left_out and f"{status.items_left_out:,} more: `gpufleet status --all`.",
        status.silenced_alerts
        and f"Not listed: {counted(status.silenced_alerts, 'silenced alert')}.",
        f"Driver catalogue of {status.catalogue_date}.",
    ]
    return " ".join(note for note in notes if note)
