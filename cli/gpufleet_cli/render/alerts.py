"""Prints alerts: a table, then what changed and what it broke."""

import shlex
from collections.abc import Sequence

from gpufleet_cli.render.console import Printer, plain, status
from gpufleet_cli.render.history import print_changes, subject_of
from gpufleet_cli.render.output import local_time
from gpufleet_cli.render.verdicts import verdict_details, verdict_table
from gpufleet_compat.diff.alert_state import still_failing
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.text import counted
from gpufleet_proto.verdicts_pb2 import Verdict

# With more firing alerts than this, only the table is printed.
_MAX_ALERTS_IN_FULL = 5


def show_alerts(alerts: Sequence[Alert]) -> None:
    out = Printer()
    if not alerts:
        out.line("No alerts.")
        return
    rows = ([a.id[:8], _state(a), a.host, a.kind, local_time(a.started), a.summary] for a in alerts)
    out.table(["Id", "State", "Host", "Kind", "Since", "What"], rows, dispensable=["Since", "Kind"])
    firing = [alert for alert in alerts if alert.state == "firing"]
    if len(firing) > _MAX_ALERTS_IN_FULL:
        out.line()
        out.line("For what changed and the fixes, add --host NAME.")
        return
    for alert in firing:
        if alert.changes or alert.verdicts or alert.findings:
            _alert_details(out, alert)


def _alert_details(out: Printer, alert: Alert) -> None:
    out.line()
    out.line(plain(f"{alert.id[:8]} on {alert.host}", "bold"))
    print_changes(out, alert.changes, alert.transactions)
    if alert.changes_left_out:
        more = counted(alert.changes_left_out, "more change")
        out.line(f"and {more}: gpufleet history {shlex.quote(alert.host)}", indent=2)
    out.findings(alert.findings)
    if alert.users:
        out.line(f"Jobs on it: {', '.join(alert.users)}", indent=2)
    if alert.verdicts:
        out.line()
        _alerted_table(out, alert.verdicts)
    if alert.verdicts_left_out:
        more = counted(alert.verdicts_left_out, "more verdict")
        out.line(f"and {more}: gpufleet envs --host {shlex.quote(alert.host)}")
    if not alert.findings:
        # A large alert keeps the fixes of only some of its verdicts.
        failing = still_failing(alert.verdicts)
        verdict_details(out, [v for v in failing if any(finding.fix for finding in v.findings)])
    if alert.rollback:
        out.line("To undo the change:", indent=2)
        for command in alert.rollback:
            out.command(command, indent=4)


def _alerted_table(out: Printer, verdicts: Sequence[Verdict]) -> None:
    """Print the verdicts that are unchanged since the alert, then how the others changed."""
    if same := [verdict for verdict in verdicts if verdict.now in ("", verdict.status)]:
        verdict_table(out, same, with_host=True)
    for subject, owner, then, now in dict.fromkeys(
        (subject_of(v), v.owner, v.status, v.now) for v in verdicts if v.now not in ("", v.status)
    ):
        whose = f" ({owner})" if owner else ""
        out.line(f"{subject}{whose}: was {then}, now ", status(now))


def _state(alert: Alert) -> str:
    return alert.resolution or ("silenced" if alert.silenced else alert.state)
