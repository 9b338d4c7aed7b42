"""The metrics of GPU-hours: the stored sums over a few periods, the same from every server."""

import threading
import time
from collections.abc import Iterator

from gpufleet_common.usage_meter import OTHER_USERS
from gpufleet_proto.fleet_pb2 import UsageRequest, UsageRow
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.metrics.host_series import labels
from gpufleet_server.usage.report import Report

FAMILIES = {
    "usage_gpu_seconds": "The fleet's GPU time in a period: busy, held, free or unobserved.",
    "usage_user_gpu_seconds": "One user's GPU time in a period: busy or held.",
    "usage_model_gpu_seconds": "The GPU time of one model of GPU in a period.",
    "usage_group_gpu_seconds": "The GPU time of one group of hosts in a period.",
    "usage_energy_joules": "The energy that the fleet's GPUs drew in a period.",
}
PERIODS = {
    "today": UsageRequest(since="today"),
    "7d": UsageRequest(since="7d"),
    "30d": UsageRequest(since="30d"),
    "last-month": UsageRequest(month="last"),
}
# Of users, of models and of groups. The rest are summed.
MAX_NAMES = 100

# The text is kept for this many times as long as it took to make, within these seconds.
_KEPT_FOR, _LEAST_SECONDS, _MOST_SECONDS = 200, 5, 900
_STATES = ("busy", "held", "free", "unobserved")


class UsageSeries:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._lines: list[str] = []
        self._stale_at = 0.0
        self._lock = threading.Lock()

    def lines(self) -> list[str]:
        """Return the text of each of FAMILIES."""
        with self._lock:
            if (started := time.monotonic()) >= self._stale_at:
                texts = dict.fromkeys(FAMILIES, "")
                for (family, label_text), value in self._values().items():
                    texts[family] += f"gpufleet_{family}{{{label_text[1:]}}} {value:.0f}\n"
                self._lines = list(texts.values())
                kept = _KEPT_FOR * (time.monotonic() - started)
                self._stale_at = time.monotonic() + min(max(kept, _LEAST_SECONDS), _MOST_SECONDS)
            return self._lines

    def _values(self) -> dict[tuple[str, str], float]:
        values: dict[tuple[str, str], float] = {}
        for period, request in PERIODS.items():
            for family, label_text, value in _samples(Report(self._fleet, request)):
                key = family, labels(period=period) + label_text
                values[key] = values.get(key, 0) + value
        return values


def _samples(report: Report) -> Iterator[tuple[str, str, float]]:
    for subject in ("user", "model", "group"):
        reply = report.by(subject)
        for rank, row in enumerate(reply.usage):
            name = getattr(row, subject) if rank < MAX_NAMES else OTHER_USERS
            yield from _by_state(f"usage_{subject}_gpu_seconds", labels(**{subject: name}), row)
    yield from _by_state("usage_gpu_seconds", "", reply.total)
    yield "usage_energy_joules", "", reply.total.energy_kwh * 3.6e6


def _by_state(family: str, label_text: str, row: UsageRow) -> Iterator[tuple[str, str, float]]:
    for state in _STATES if row.HasField("free_hours") else _STATES[:2]:
        yield family, label_text + labels(state=state), getattr(row, f"{state}_hours") * 3600
