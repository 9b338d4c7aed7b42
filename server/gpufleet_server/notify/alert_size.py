"""Limits on the size of an alert. One driver update can break thousands of verdicts."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.verdicts_pb2 import Change, Finding, Verdict

MAX_VERDICTS = 50
MAX_CHANGES = 100
_WHOLE_VERDICTS = 10
_MAX_TRANSACTIONS = 20
# For each list in a message.
_MAX_LIST_BYTES = 128 << 10
_LISTS = ("verdicts", "changes", "transactions", "rollback")
_BRIEF_FIELDS = {
    *("host", "host_id", "environment", "environment_name", "owner", "framework", "version"),
    *("gpu", "gpu_id", "status", "was", "now", "image", "users"),
}

_Item = TypeVar("_Item", Verdict, Change, str)


def without_lists(alert: Alert) -> Alert:
    """Return a copy with no verdicts, changes, transactions or undo commands."""
    return Alert(**{f.name: value for f, value in alert.ListFields() if f.name not in _LISTS})


def for_storage(alert: Alert) -> Alert:
    """Return a short copy. It names every environment and owner, for silences and filters."""
    short = without_lists(alert)
    verdicts = list(alert.verdicts)
    if len(verdicts) > MAX_VERDICTS:
        by_stack: dict[tuple[str, str], Verdict] = {}
        for verdict in verdicts:
            by_stack.setdefault((verdict.environment, verdict.framework), verdict)
        verdicts = list(by_stack.values())
        verdicts[_WHOLE_VERDICTS:] = map(_brief, verdicts[_WHOLE_VERDICTS:])
    short.verdicts.extend(verdicts)
    explained: set[str] = set()
    for position, change in enumerate(alert.changes):
        # An environment's first change is the likeliest to have broken it.
        if position < MAX_CHANGES or change.environment not in explained:
            short.changes.append(change)
        explained.add(change.environment)
    short.rollback.extend(alert.rollback)
    return _finished(short, alert)


def for_webhook(alert: Alert) -> Alert:
    """Return a copy of bounded size, however large the host is."""
    short = without_lists(alert)
    short.verdicts.extend(_fitting(alert.verdicts[:MAX_VERDICTS]))
    short.changes.extend(_fitting(alert.changes[:MAX_CHANGES]))
    # All or none: a partial undo can do harm.
    if len(list(_fitting(alert.rollback))) == len(alert.rollback):
        short.rollback.extend(alert.rollback)
    return _finished(short, alert)


def _finished(short: Alert, whole: Alert) -> Alert:
    short.transactions.extend(whole.transactions[-_MAX_TRANSACTIONS:])
    short.verdicts_left_out += len(whole.verdicts) - len(short.verdicts)
    short.changes_left_out += len(whole.changes) - len(short.changes)
    return short


def _brief(verdict: Verdict) -> Verdict:
    brief = Verdict(**{f.name: v for f, v in verdict.ListFields() if f.name in _BRIEF_FIELDS})
    for worst in verdict.findings[:1]:
        brief.findings.append(
            Finding(status=worst.status, cause=worst.cause, summary=worst.summary)
        )
    return brief


def _fitting(items: Iterable[_Item]) -> Iterator[_Item]:
    room = _MAX_LIST_BYTES
    for item in items:
        room -= len(item) if isinstance(item, str) else item.ByteSize()
        if room < 0:
            return
        yield item
