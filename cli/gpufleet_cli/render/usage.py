"""Prints GPU-hours, as a table or as rows for CSV."""

from gpufleet_cli.render.console import Printer, plain
from gpufleet_common.usage_meter import UNKNOWN_USER
from gpufleet_proto.as_json import as_json
from gpufleet_proto.fleet_pb2 import UsageReply, UsageRow

_HEADINGS = {
    "gpu_hours": "GPU-hours",
    "busy_hours": "Busy",
    "held_hours": "Held idle",
    "free_hours": "Free",
    "unobserved_hours": "Not observed",
    "energy_kwh": "kWh",
}


def show_usage(reply: UsageReply, timeline: bool) -> None:
    out, total = Printer(), reply.total
    subject, rows = ("date", reply.timeline) if timeline else (reply.by, reply.usage)
    out.line(f"GPU-hours from {reply.since} to {reply.until}, in whole days of {reply.time_zone}.")
    if rows:
        names = [getattr(row, subject) + " (retired)" * row.retired for row in rows]
        columns = [[*names, "Total"]]
        fields = [field for field in _HEADINGS if as_json(rows[0])[field] is not None]
        for field in fields:
            texts = [_number(getattr(row, field)) for row in (*rows, total)]
            width = max(map(len, [*texts, _HEADINGS[field]]))
            columns.append([text.rjust(width) for text in texts])
        headings = [subject.capitalize(), *(_HEADINGS[field] for field in fields)]
        out.table(headings, zip(*columns, strict=True))
    else:
        out.line("No use of a GPU was counted.")
    for note in _notes(reply, subject):
        out.line(plain(note, "dim"))


def as_table(reply: UsageReply, timeline: bool) -> tuple[list[str], list[list[str]]]:
    """Return headings and rows. There is no total, which a spreadsheet would add to its own."""
    subject, rows = ("date", reply.timeline) if timeline else (reply.by, reply.usage)
    fields = [
        subject,
        *_HEADINGS,
        "unmetered_hours",
        "simulated",
        *["retired"] * (subject == "host"),
    ]
    period = {"since": reply.since, "until": reply.until, "time_zone": reply.time_zone}
    cells = [[_cell(row[field]) for field in fields] for row in map(as_json, rows)]
    return [*fields, *period], [[*row, *period.values()] for row in cells]


def _notes(reply: UsageReply, subject: str) -> list[str]:
    total: UsageRow = reply.total
    energy = " The total's energy includes that of free GPUs." if reply.usage else ""
    notes = {
        f"{_number(total.free_hours)} hours were free and {_number(total.unobserved_hours)} were "
        f"not observed.{energy}": (
            subject == "user"
            and bool(total.free_hours or total.unobserved_hours or reply.usage)
            and total.HasField("free_hours")
        ),
        f"{UNKNOWN_USER} is use whose user could not be read, as on Windows.": (
            subject == "user" and any(row.user == UNKNOWN_USER for row in reply.usage)
        ),
        "A host that is in several groups is in each row, and in the total once.": (
            subject == "group" and len(reply.usage) > 1
        ),
        f"Energy lacks {_number(total.unmetered_hours)} hours of GPUs that do not report it.": (
            total.unmetered_hours > 0
        ),
        f"Nothing was counted before {reply.counted_since}.": bool(reply.counted_since),
        "This includes simulated hosts.": total.simulated,
    }
    return [note for note, applies in notes.items() if applies]


def _number(value: float) -> str:
    return "<0.1" if 0 < value < 0.05 else f"{value:,.1f}"


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4f}" if isinstance(value, float) else str(value or "")
