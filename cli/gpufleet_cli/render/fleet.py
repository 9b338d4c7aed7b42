"""Hosts, alerts, silences and history."""

import shlex
from collections.abc import Sequence

from gpufleet_cli.render.console import Printer, plain, status
from gpufleet_cli.render.output import ago, local_time
from gpufleet_cli.render.verdicts import gpu_list, verdict_details, verdict_table
from gpufleet_compat.diff.alert_state import still_failing
from gpufleet_compat.diff.snapshots import change_text, transaction_text
from gpufleet_compat.model.status import rank
from gpufleet_proto.facts_pb2 import Transaction
from gpufleet_proto.fleet_pb2 import Alert, Comparison, HistoryEntry, HostSummary, Silence
from gpufleet_proto.text import counted
from gpufleet_proto.verdicts_pb2 import Change, Verdict

# More than this are listed a line each.
_MAX_ALERTS_IN_FULL = 5


def show_hosts(hosts: Sequence[HostSummary]) -> None:
    page = Printer()
    if not hosts:
        page.line("No host matches, or none has reported yet.")
        return
    page.table(
        ["Status", "Host", "Groups", "GPUs", "Driver", "Environments", "Seen", "Note"],
        (
            [
                status(host.status),
                host.name,
                ", ".join(host.groups),
                gpu_list(host.gpus) or "none",
                host.driver_version,
                ", ".join(
                    f"{host.environments[word]} {word}"
                    for word in sorted(host.environments, key=rank)
                )
                or "none",
                ago(host.last_seen) + ("" if host.presence == "online" else f" ({host.presence})"),
                ", ".join(_notes(host)),
            ]
            for host in sorted(hosts, key=lambda host: rank(host.status))
        ),
        dispensable=["Groups"],
    )


def _notes(host: HostSummary) -> list[str]:
    unscanned = f"{counted(len(host.not_scanned), 'place')} not scanned"
    faults = ", ".join(dict.fromkeys(fault.cause for fault in host.faults))
    notes = {
        faults: host.faults,
        "simulated": host.system.simulated,
        "next boot at risk": host.next_boot,
        unscanned: host.not_scanned,
    }
    return [note for note, applies in notes.items() if applies]


def show_alerts(alerts: Sequence[Alert]) -> None:
    page = Printer()
    if not alerts:
        page.line("No alerts.")
        return
    page.table(
        ["Id", "State", "Host", "Kind", "Since", "What"],
        (
            [one.id[:8], _state(one), one.host, one.kind, local_time(one.started), one.summary]
            for one in alerts
        ),
        dispensable=["Since", "Kind"],
    )
    firing = [alert for alert in alerts if alert.state == "firing"]
    if len(firing) > _MAX_ALERTS_IN_FULL:
        page.line()
        page.line("For what changed and the fixes, add --host NAME.")
        return
    for alert in (one for one in firing if one.changes or one.verdicts or one.findings):
        _alert_details(page, alert)


def _alert_details(page: Printer, alert: Alert) -> None:
    page.line()
    page.line(plain(f"{alert.id[:8]} on {alert.host}", "bold"))
    _changes(page, alert.changes, alert.transactions)
    if alert.changes_left_out:
        more = counted(alert.changes_left_out, "more change")
        page.line(f"and {more}: gpufleet history {shlex.quote(alert.host)}", indent=2)
    page.findings(alert.findings)
    if alert.users:
        page.line(f"Jobs on it: {', '.join(alert.users)}", indent=2)
    if alert.verdicts:
        page.line()
        _alerted_table(page, alert.verdicts)
    if alert.verdicts_left_out:
        more = counted(alert.verdicts_left_out, "more verdict")
        page.line(f"and {more}: gpufleet envs --host {shlex.quote(alert.host)}")
    verdict_details(
        page, [] if alert.findings else [v for v in still_failing(alert.verdicts) if _has_fix(v)]
    )
    if alert.rollback:
        page.line("To undo the change:", indent=2)
        for command in alert.rollback:
            page.command(command, indent=4)


def _has_fix(verdict: Verdict) -> bool:
    """A large alert keeps only the gist of most of its verdicts."""
    return any(finding.fix for finding in verdict.findings)


def _alerted_table(page: Printer, verdicts: Sequence[Verdict]) -> None:
    """List those that are as the change left them, and then what became of the others."""
    if same := [verdict for verdict in verdicts if verdict.now in ("", verdict.status)]:
        verdict_table(page, same, with_host=True)
    for subject, owner, then, now in dict.fromkeys(
        (_subject(v), v.owner, v.status, v.now) for v in verdicts if v.now not in ("", v.status)
    ):
        whose = f" ({owner})" if owner else ""
        page.line(f"{subject}{whose}: was {then}, now ", status(now))


def _state(alert: Alert) -> str:
    return alert.resolution or ("silenced" if alert.silenced else alert.state)


def show_silences(silences: Sequence[Silence]) -> None:
    page = Printer()
    if not silences:
        page.line("No silences.")
        return
    page.table(
        ["Id", "Host", "Group", "Kind", "Owner", "Environment", "Ends", "Reason"],
        (
            [s.id, s.host, s.group, s.kind, s.owner, s.environment, local_time(s.ends), s.reason]
            for s in silences
        ),
    )


def show_history(entries: Sequence[HistoryEntry]) -> None:
    page = Printer()
    if not entries:
        page.line("No changes.")
    for entry in entries:
        heading = plain(f"{local_time(entry.time)}  {entry.host}", "bold")
        page.line(heading, ": first report" if entry.is_first_report else "")
        _changes(page, entry.changes, entry.transactions)
        for subject, was, now in dict.fromkeys(
            (_subject(v), v.was, v.status) for v in entry.verdicts
        ):
            page.line(f"{subject}: {was} -> ", status(now), indent=2)


def _subject(verdict: Verdict) -> str:
    stack = f"{verdict.environment_name} {verdict.framework}" if verdict.environment else "driver"
    return f"{stack} on {verdict.gpu}" if verdict.gpu else stack


def show_comparison(comparison: Comparison, one: str, other: str) -> None:
    page = Printer()
    if not comparison.changes and not comparison.verdicts:
        page.line("No difference.")
    if comparison.changes:
        rows = (
            [c.what, c.before or "none", c.after or "none", c.environment]
            for c in comparison.changes
        )
        page.table(["What", plain(one).plain, plain(other).plain, "Environment"], rows)
    if comparison.verdicts:
        page.line()
        verdict_table(page, comparison.verdicts, with_host=True)
        verdict_details(page, comparison.verdicts)


def _changes(page: Printer, changes: Sequence[Change], transactions: Sequence[Transaction]) -> None:
    for change in changes:
        page.line(change_text(change), indent=2)
    for run in transactions:
        when = f"{local_time(run.time)}, " if run.time else ""
        page.line(when, transaction_text(run), indent=2)
