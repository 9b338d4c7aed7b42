"""Prints what changed on a host, and how two dates or hosts differ."""

from collections.abc import Sequence

from gpufleet_cli.render.console import Printer, plain, status
from gpufleet_cli.render.output import local_time
from gpufleet_cli.render.verdicts import verdict_details, verdict_table
from gpufleet_compat.diff.changes import change_text, transaction_text
from gpufleet_proto.facts_pb2 import Transaction
from gpufleet_proto.fleet_pb2 import Comparison, HistoryEntry
from gpufleet_proto.text import printable
from gpufleet_proto.verdicts_pb2 import Change, Verdict


def show_history(entries: Sequence[HistoryEntry]) -> None:
    out = Printer()
    if not entries:
        out.line("No changes.")
    for entry in entries:
        heading = plain(f"{local_time(entry.time)}  {entry.host}", "bold")
        out.line(heading, ": first report" if entry.is_first_report else "")
        print_changes(out, entry.changes, entry.transactions)
        for subject, was, now in dict.fromkeys(
            (subject_of(v), v.was, v.status) for v in entry.verdicts
        ):
            out.line(f"{subject}: {was} -> ", status(now), indent=2)


def show_comparison(comparison: Comparison, left: str, right: str) -> None:
    out = Printer()
    if not comparison.changes and not comparison.verdicts:
        out.line("No difference.")
    if comparison.changes:
        rows = (
            [c.what, c.before or "none", c.after or "none", c.environment]
            for c in comparison.changes
        )
        out.table(["What", printable(left), printable(right), "Environment"], rows)
    if comparison.verdicts:
        out.line()
        verdict_table(out, comparison.verdicts, with_host=True)
        verdict_details(out, comparison.verdicts)


def print_changes(
    out: Printer, changes: Sequence[Change], transactions: Sequence[Transaction]
) -> None:
    for change in changes:
        out.line(change_text(change), indent=2)
    for run in transactions:
        when = f"{local_time(run.time)}, " if run.time else ""
        out.line(when, transaction_text(run), indent=2)


def subject_of(verdict: Verdict) -> str:
    stack = f"{verdict.environment_name} {verdict.framework}" if verdict.environment else "driver"
    return f"{stack} on {verdict.gpu}" if verdict.gpu else stack
