"""Values as the page words them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from markupsafe import Markup

from gpufleet_compat.findings import advice_of
from gpufleet_compat.machine import capability_of
from gpufleet_compat.vocabulary import WORST_FIRST, rank
from gpufleet_proto.text import printable
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts import kinds

_LAST_TIME = 1 << 34


def visible(value: object) -> object:
    """Controls, which could hide or reverse their neighbours, become escapes. Lines stay lines."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return "\n".join(map(printable, value.split("\n")))
    return value


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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


def model(gpu_name: str) -> str:
    short = gpu_name.removeprefix("NVIDIA ").removeprefix("GeForce ")
    return gpu_name if "GPU (10de" in gpu_name else short


def models(gpu_names: Iterable[str]) -> str:
    counts = Counter(map(model, filter(None, gpu_names)))
    times = "\N{MULTIPLICATION SIGN}"
    return ", ".join(name if n == 1 else f"{n} {times} {name}" for name, n in counts.items())


def alike(verdicts: Iterable[Verdict]) -> list[tuple[Verdict, str]]:
    """Worst first: one verdict for the GPUs that fare the same, with those GPUs' models."""
    groups: dict[tuple[str, ...], list[Verdict]] = {}
    for one in sorted(verdicts, key=lambda one: rank(one.status)):
        subject = (one.host, one.owner, one.environment, one.environment_name, one.framework)
        outcome = (one.gpu, one.status, one.was, *(found.summary for found in one.findings))
        groups.setdefault((*subject, *outcome), []).append(one)
    return [(group[0], models(one.gpu for one in group)) for group in groups.values()]


def framework(name: str) -> str:
    return {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX"}.get(name, name)


def release(verdict: Verdict) -> str:
    return f"{framework(verdict.framework)} {verdict.version}".strip()


def alert_name(kind: str) -> str:
    """Short enough to stand beside a status."""
    names = {
        kinds.UPGRADE: "bad upgrade",
        kinds.GPU_MISSING: "GPU missing",
        kinds.GPU_FAULT: "GPU fault",
        kinds.SILENT: "silent",
        kinds.NEXT_BOOT: "next boot at risk",
    }
    return names.get(kind, kind)


FILTERS: dict[str, Callable[..., Any]] = {
    "advice": advice_of,
    "ago": ago,
    "alert_name": alert_name,
    "alike": alike,
    "capability": capability_of,
    "counted": counted,
    "framework": framework,
    "gibibytes": gibibytes,
    "grouped": "{:,}".format,
    "model": model,
    "models": models,
    "release": release,
    "utc": utc,
}
GLOBALS = {"STATUSES": WORST_FIRST}
