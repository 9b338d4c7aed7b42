"""Prints a rollout's lists, and its announcement."""

from gpufleet_cli.render.console import Printer, plain
from gpufleet_cli.render.output import local_time
from gpufleet_proto.fleet_pb2 import Announcement, Rollout, RolloutFix
from gpufleet_proto.rollout_text import (
    LISTS,
    alike,
    has_fixes_left_out,
    place_text,
    reasons_text,
    support_text,
)
from gpufleet_proto.text import counted

_STATES = {
    "unsent": "To be sent to",
    "queued": "Queued for",
    "sent-before": "Already sent to",
    "no-address": "No address in a mail channel's [owners], so tell them yourself",
}


def show_rollout(rollout: Rollout, limit: int) -> None:
    out = Printer()
    for name, title in LISTS.items():
        hosts = getattr(rollout, name)
        if hosts or name == "safe_now":
            out.line(plain(f"{title}: {counted(len(hosts), 'host')}", "bold"))
        for names, first in alike(hosts[:limit]):
            out.line(": ".join(filter(None, [", ".join(names), reasons_text(first)])), indent=2)
            for fix in first.fixes:
                _fix(out, fix)
        if more := len(hosts[limit:]):
            out.line(f"... and {more:,} more. Raise --limit, or use --inventory.", indent=2)
    if has_fixes_left_out(rollout):
        out.line("Only the first fixes are shown. Narrow it with --host or --group, or add --json.")
    if rollout.HasField("support"):
        out.line()
        style = "" if rollout.support.state == "supported" else "yellow"
        out.line(plain(support_text(rollout.support), style))


def _fix(out: Printer, fix: RolloutFix) -> None:
    whose = f"{place_text(fix.environment)} ({fix.owner}): " if fix.environment else ""
    out.line(whose, fix.problem, indent=4)
    out.line(plain("Fix: ", "green"), fix.advice, indent=6)
    for command in fix.commands:
        out.command(command, indent=8)


def show_notices(preview: Announcement) -> None:
    out = Printer()
    for notice in preview.notices:
        if notice.state != "sent-before":
            out.line()
            out.line(plain(f"To: {notice.owner}", "bold"))
            out.line(plain(f"Subject: {notice.subject}", "bold"))
            for line in notice.text.split("\n"):
                out.line(line, indent=2 if line else 0)


def show_outcome(announcement: Announcement) -> None:
    out = Printer()
    out.line()
    changed = {"unsent": "Not sent, as it changed after the preview; run this again for"}
    for state, lead in (_STATES | changed if announcement.done else _STATES).items():
        if owners := [notice.owner for notice in announcement.notices if notice.state == state]:
            out.line(f"{lead}: {', '.join(owners)}.")
    if announcement.HasField("silence"):
        silence = announcement.silence
        lead = f"Silence {silence.id} is set" if announcement.done else "A silence would be set"
        window = f"from {local_time(silence.started)} to {local_time(silence.ends)}"
        out.line(f"{lead} on {counted(len(silence.hosts), 'host')}, {window}.")
