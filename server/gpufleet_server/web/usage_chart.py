"""Lays out GPU-hours as stacked bars, in per cent, so that the chart fits any width."""

import math
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from gpufleet_proto.fleet_pb2 import UsageRow

# From the bottom of a bar.
STATES = {"busy": "Busy", "held": "Held but idle", "free": "Free", "unobserved": "Not observed"}

_MAX_DATES = 5
_BAR_WIDTH = 0.78


class Part(NamedTuple):
    state: str
    hours: float
    # Per cent, along the bar.
    start: float
    size: float


class Bar(NamedTuple):
    date: str
    # Empty for most.
    label: str
    left: float
    width: float
    parts: list[Part]


class Chart(NamedTuple):
    bars: list[Bar]
    # Each line's hours, from the top down to zero.
    ticks: list[float]
    is_weekly: bool


def hours_of(row: UsageRow) -> float:
    return row.gpu_hours + row.free_hours + row.unobserved_hours


def parts_of(row: UsageRow, whole: float) -> list[Part]:
    parts, start = [], 0.0
    for state in STATES:
        if hours := getattr(row, f"{state}_hours"):
            parts.append(Part(state, hours, round(start, 2), round(100 * hours / whole, 2)))
            start += 100 * hours / whole
    return parts


def chart_of(timeline: Sequence[UsageRow]) -> Chart | None:
    if not (most := max(map(hours_of, timeline), default=0)):
        return None
    power = 10.0 ** math.floor(math.log10(most / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if 5 * power * factor >= most)
    steps = math.ceil(most / step)
    days = [date.fromisoformat(row.date) for row in timeline]
    # A few bars are not stretched across the page.
    pitch, every = 100 / max(len(days), 7), math.ceil(len(days) / _MAX_DATES)
    year = " %Y" if (days[-1] - days[0]).days > 300 else ""
    bars = [
        Bar(
            row.date,
            f"{day.day} {day.strftime('%b' + year)}" if index % every == every // 2 else "",
            round(pitch * (index + (1 - _BAR_WIDTH) / 2), 3),
            round(pitch * _BAR_WIDTH, 3),
            parts_of(row, steps * step),
        )
        for index, (day, row) in enumerate(zip(days, timeline, strict=True))
    ]
    ticks = [round(step * index, 9) for index in range(steps, -1, -1)]
    return Chart(bars, ticks, (days[-1] - days[0]).days >= len(days))
