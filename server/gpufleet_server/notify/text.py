"""Alerts as plain text, for people."""

import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpufleet_compat.diff.changes import change_text, transaction_text
from gpufleet_compat.fixes.quoting import is_safe
from gpufleet_compat.model.findings import advice_and_dockerfile_lines
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.text import ALIAS, printable
from gpufleet_proto.verdicts_pb2 import Finding

LEFT_OUT = (
    "(The commands cannot be shown here unchanged. gpufleet check on that host prints the fix.)"
)
CUT = "...\nThe rest: gpufleet alerts"
MAX_CHAT_CHARACTERS = 3500
_MAX_CHANGES = 20
_MAX_SUBJECT_CHARACTERS = 200
_NAMES_TO_A_LINE = 20


class _Commands(tuple[str, ...]):
    """The steps of one fix, which are shown exactly and together, or not at all."""


@dataclass(frozen=True)
class Wording:
    # Whether the channel delivers this command unchanged.
    can_carry: Callable[[str], bool] = lambda _command: True
    is_for_owner: bool = False

    def message(
        self, alerts: Sequence[Alert], still_open: Sequence[Alert] = ()
    ) -> tuple[str, list[str]]:
        """Return a subject, and the body in parts. It may be cut only between two parts.

        Several alerts are of one topic, and make a digest.
        """
        first = alerts[0]
        state = "resolved: " if first.state == "resolved" else ""
        marks = f"[gpufleet, simulated] {state}" if first.simulated else f"[gpufleet] {state}"
        if len(alerts) == 1:
            subject, parts = f"{first.host}: {first.summary}", self._details(first)
        else:
            subject = f"{first.kind} on {len({alert.host for alert in alerts})} hosts"
            parts = self._digest(alerts)
        warning = f" ({len(still_open)} still open)" if still_open else ""
        subject = printable(marks + subject)[: _MAX_SUBJECT_CHARACTERS - len(warning)] + warning
        return subject, [self._text(part) for part in (*_still_open(still_open), *parts)]

    def _text(self, part: str | _Commands) -> str:
        if isinstance(part, str):
            return printable(part)
        # With a user's name hidden, a path leads nowhere.
        is_exact = all(is_safe(c) and self.can_carry(c) and not ALIAS.search(c) for c in part)
        return textwrap.indent("\n".join(part) if is_exact else LEFT_OUT, "    ")

    def _details(self, alert: Alert) -> Iterator[str | _Commands]:
        short_id = alert.id[:8]
        yield f"Host: {alert.host}. Since: {_utc(alert.started)}. Alert: {short_id} ({alert.kind})."
        if alert.state == "resolved":
            note = " It was not fixed." if alert.resolution == "accepted" else ""
            yield f"Ended {_utc(alert.ended)}: {alert.resolution}.{note}"
            return
        if alert.changes:
            yield from ("", "What changed")
            yield from (f"  {change_text(change)}" for change in alert.changes[:_MAX_CHANGES])
            if more := len(alert.changes[_MAX_CHANGES:]) + alert.changes_left_out:
                yield f"  and {more} more, which gpufleet history lists"
        yield from (f"  {transaction_text(run)} ({_utc(run.time)})" for run in alert.transactions)
        if alert.findings:
            yield from ("", *_findings(alert.findings))
        if alert.users:
            yield f"  Jobs on it: {', '.join(alert.users)}"
        for verdict in alert.verdicts:
            subject = verdict.gpu or "The GPU"
            if verdict.environment:
                stack = f"{verdict.framework} {verdict.version} on {verdict.gpu or 'this host'}"
                subject = f"{verdict.environment} ({verdict.owner}): {stack}"
            yield from ("", f"{subject} is {verdict.status}")
            yield from _findings([f for f in verdict.findings if f.status == verdict.status])
        if alert.verdicts_left_out:
            yield from ("", f"And {alert.verdicts_left_out} more on other GPUs: gpufleet envs")
        if alert.rollback:
            yield from ("", "To undo the change", _Commands(alert.rollback))
        if alert.HasField("process_id"):
            yield ""
            yield "A fix does not reach a running job: restart it, with gpufleet run -- COMMAND."
        if self.is_for_owner:
            yield ""
            yield f"To see each fix, or whether one worked: gpufleet check, on {alert.host}."
            yield "Only an admin can change the host, or close this alert unfixed."
        elif alert.host_id:
            yield from ("", f"If it is to stay as it is: gpufleet alerts accept {short_id}")

    def _digest(self, alerts: Sequence[Alert]) -> Iterator[str | _Commands]:
        hosts = sorted({alert.host for alert in alerts})
        for start in range(0, len(hosts), _NAMES_TO_A_LINE):
            yield f"Hosts: {', '.join(hosts[start : start + _NAMES_TO_A_LINE])}"
        yield from ("", "The first, in full", *self._details(alerts[0]), "", "Each of them")
        for alert in sorted(alerts, key=lambda alert: alert.host):
            what = alert.resolution or _environments(alert) or alert.summary
            yield f"  {alert.host} ({alert.id[:8]}): {what}"


def cut_to(characters: int, parts: Iterable[str]) -> list[str]:
    """Return the parts that fit, each on a line of its own, and then CUT if some do not."""
    shown: list[str] = []
    for part in parts:
        characters -= len(part) + 1
        if characters < 0:
            return [*shown, CUT]
        shown.append(part)
    return shown


def _still_open(alerts: Sequence[Alert]) -> Iterator[str]:
    for alert in alerts:
        yield f"Still open on {alert.host} ({alert.id[:8]}): {alert.summary}"
    if alerts:
        yield ""


def _environments(alert: Alert) -> str:
    names = (f"{v.environment_name} ({v.owner})" for v in alert.verdicts if v.environment)
    return ", ".join(dict.fromkeys(names))


def _findings(findings: Sequence[Finding]) -> Iterator[str | _Commands]:
    yield from dict.fromkeys(f"  {finding.summary}" for finding in findings)
    for finding in {finding.fix: finding for finding in findings if finding.fix}.values():
        advice, *for_dockerfile = advice_and_dockerfile_lines(finding)
        yield f"  Fix: {advice}"
        if for_dockerfile:
            yield _Commands(for_dockerfile)
        if finding.commands:
            yield _Commands(finding.commands)


def _utc(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(min(max(seconds, 0), 1 << 34)))
