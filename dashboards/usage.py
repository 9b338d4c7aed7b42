"""GPU-hours in a period, from the server's daily sums: by user, model and group."""

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from dashboards import links
from dashboards.boards import board, carried_group
from dashboards.panels import ACCENT, NEUTRAL, WARNING, Panel, amount, coloured, graph, stacked
from dashboards.promql import chosen, once, series
from dashboards.tables import Measure, listing

_PERIOD = chosen("period", "period")
_STATES = {"busy": "Busy", "held": "Held but idle", "free": "Free", "unobserved": "Not observed"}


def usage() -> dashboard.Dashboard:
    period = (
        dashboard.CustomVariable("period")
        .label("Period")
        .description("The totals are for this period, whatever the time range.")
        .values("today,7d,30d,last-month")
        .current(model.VariableOption(text="30d", value="30d"))
    )
    rows = {"": [*_totals(), *_shares()]}
    return board("GPU usage", links.USAGE_UID, [period, carried_group()], links.USAGE_PAGE, rows)


def _hours(state: str, label: str = "") -> str:
    name = f"usage_{label}_gpu_seconds" if label else "usage_gpu_seconds"
    return once(series(name, _PERIOD, f'state="{state}"'), label) + " / 3600"


def _totals() -> list[Panel]:
    observed = " + ".join(_hours(state) for state in ("busy", "held", "free"))
    energy = f"max({series('usage_energy_joules', _PERIOD)}) / 3.6e6"
    return [
        *(
            amount(f"{title}, hours", "GPU-hours.", _hours(state), "none").decimals(1)
            for state, title in _STATES.items()
        ),
        amount(
            "Busy share",
            "Of the hours that were observed.",
            f"({_hours('busy')}) / ({observed} > 0)",
            "percentunit",
        ),
        amount("Energy, kWh", "What the GPUs drew while observed.", energy, "none").decimals(1),
    ]


def _shares() -> list[Panel]:
    def by(label: str, *states: str) -> Panel:
        hours = [
            Measure(_STATES[state], _hours(state, label), bar=True, decimals=1) for state in states
        ]
        return listing(f"GPU-hours by {label}", hours, {label: label.capitalize()}, most_first=True)

    today = once(series("usage_gpu_seconds", 'period="today"'), "state") + " / 3600"
    colours = {"busy": ACCENT, "held": WARNING, "free": NEUTRAL, "unobserved": "#44474f"}
    return [
        by("user", "busy", "held").span(12).height(11),
        coloured(stacked(graph("GPU-hours so far today", "none", {"{{state}}": today})), colours)
        .span(12)
        .height(11),
        by("model", *_STATES).span(24).height(12),
        by("group", *_STATES).span(24).height(7),
    ]
