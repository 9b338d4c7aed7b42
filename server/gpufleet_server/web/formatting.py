"""Template filters that format values for the page."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from markupsafe import Markup

from gpufleet_common.gpu_packages import ANY_TITLE
from gpufleet_compat.diff.alert_state import still_failing
from gpufleet_compat.frameworks import title_of
from gpufleet_compat.host_gpu import capability_of, short_model
from gpufleet_compat.model.findings import advice_of
from gpufleet_compat.model.status import WORST_FIRST, rank
from gpufleet_proto.text import counted, printable
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.fleet.filters import PRESENCES
from gpufleet_server.notify import alert_kinds
from gpufleet_server.web import query
from gpufleet_server.web.command_pages import page_of

_LAST_TIME = 1 << 34
_GROUP_KEY = attrgetter(
    "host", "owner", "environment", "environment_name", "framework", "gpu", "status", "was", "now"
)


def visible(value: object) -> object:
    """Escape control characters, which could hide or reverse nearby text. Newlines are kept."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return "\n".join(map(printable, value.split("\n")))
    return value


def around_commands(message: str) -> list[str]:
    """Split a message at its `gpufleet ...` commands, which become every second part."""
    return re.split(r"`(gpufleet [^`]*)`", message)


def ago(seconds: float) -> str:
    age = time.time() - seconds
    for length, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if age >= length:
            return f"{counted(int(age // length), unit)} ago"
    return "just now"


def utc(seconds: float, layout: str = "%Y-%m-%d %H:%M UTC") -> str:
    return time.strftime(layout, time.gmtime(min(max(seconds, 0), _LAST_TIME)))


def gibibytes(size: int) -> str:
    return f"{size / (1 << 30):,.1f}".removesuffix(".0")


def models(gpu_names: Iterable[str]) -> str:
    counts = Counter(map(short_model, filter(None, gpu_names)))
    times = "\N{MULTIPLICATION SIGN}"
    return ", ".join(name if n == 1 else f"{n} {times} {name}" for name, n in counts.items())


def group_alike(
    verdicts: Iterable[Verdict], *, in_order: bool = False
) -> list[tuple[Verdict, str]]:
    """Return one verdict for each set of GPUs with the same outcome, and those GPUs' models.

    The worst come first, unless they are `in_order` already.
    """
    groups: dict[tuple[str, ...], list[Verdict]] = {}
    if not in_order:
        verdicts = sorted(verdicts, key=lambda verdict: rank(verdict.status))
    for verdict in verdicts:
        key = (*_GROUP_KEY(verdict), *(finding.summary for finding in verdict.findings))
        groups.setdefault(key, []).append(verdict)
    return [(group[0], models(verdict.gpu for verdict in group)) for group in groups.values()]


def release(verdict: Verdict) -> str:
    return f"{title_of(verdict.framework)} {verdict.version}".strip()


def alert_name(kind: str) -> str:
    """Return a label for an alert kind, short enough to stand beside a status."""
    names = {
        alert_kinds.UPGRADE: "bad upgrade",
        alert_kinds.GPU_MISSING: "GPU missing",
        alert_kinds.MEMORY_MISSING: "memory missing",
        alert_kinds.GPU_FAULT: "GPU fault",
        alert_kinds.SILENT: "silent",
        alert_kinds.NEXT_BOOT: "next boot at risk",
        alert_kinds.JOB_ON_CPU: "job on the CPU",
    }
    return names.get(kind, kind)


FILTERS: dict[str, Callable[..., Any]] = {
    "advice": advice_of,
    "ago": ago,
    "alert_name": alert_name,
    "alike": group_alike,
    "around_commands": around_commands,
    "capability": capability_of,
    "counted": counted,
    "framework": title_of,
    "page_of": page_of,
    "gibibytes": gibibytes,
    "grouped": "{:,}".format,
    "model": short_model,
    "models": models,
    "release": release,
    "still_failing": still_failing,
    "utc": utc,
}
GLOBALS = {
    "ANY_FRAMEWORK": ANY_TITLE,
    "STATUSES": WORST_FIRST,
    "PRESENCES": PRESENCES,
    "CARD_ALERTS": (alert_kinds.GPU_FAULT, alert_kinds.GPU_MISSING),
    "typed": query.typed,
}
