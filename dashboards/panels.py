"""The tiles, gauges and graphs that the dashboards are made of, in one style."""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import (
    bargauge,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.builders import common as common_builders
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model

from dashboards import promql

Panel = bargauge.Panel | stat.Panel | statetimeline.Panel | table.Panel | timeseries.Panel

DATA_SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
STATUS_COLOURS = {
    "broken": "red",
    "unknown": "purple",
    "cpu-only": "blue",
    "degraded": "yellow",
    "ok": "green",
}
# For trouble that is not a status, so that each status keeps its colour to itself.
WARNING = "orange"
ACCENT = "#00b8d9"
NEUTRAL = "#808695"
STATE_COLOURS = {
    "status": STATUS_COLOURS,
    "presence": {"silent": WARNING},
    "health": {"database failing": WARNING, "gives no metrics": WARNING},
}
# A day at this many points is still quick for some thousands of series.
_FLEET_POINTS = 200


def number(
    title: str,
    description: str,
    expression: str,
    *,
    alarm: str | None = None,
    source: str = promql.ANY_SERVER,
) -> stat.Panel:
    """Show how many series there are. With `alarm`, take that colour above zero."""
    steps = [model.Threshold(value=None, color="text")]
    steps += [model.Threshold(value=1, color=alarm)] if alarm else []
    panel = _stat(title, description, query(promql.total(expression, source)))
    return panel.thresholds(_thresholds(steps)).no_value("No data")


def word(title: str, description: str, expression: str, label: str) -> stat.Panel:
    """Show a label's value, or "none" where it is empty.

    The query supplies that word, because Grafana ignores "No value" in a tile that shows a name.
    """
    named = promql.filled(expression, label, "none")
    panel = _stat(title, description, query(named).legend_format(f"{{{{{label}}}}}"))
    for text, colour in STATE_COLOURS.get(label, {}).items():
        panel.override_by_name(text, [fixed_colour(colour)])
    return panel.text_mode(common.BigValueTextMode.NAME)


def amount(title: str, description: str, expression: str, unit: str) -> stat.Panel:
    return _stat(title, description, query(expression)).unit(unit).decimals(0)


def gauges(title: str, unit: str, most: float, expression: str, legend: str) -> bargauge.Panel:
    """Show a bar for the present value of each series."""
    return (
        bargauge.Panel()
        .title(title)
        .datasource(DATA_SOURCE)
        .with_target(query(expression).instant().legend_format(legend))
        .reduce_options(common_builders.ReduceDataOptions().calcs(["lastNotNull"]))
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .name_placement(common.BarGaugeNamePlacement.LEFT)
        .text(common_builders.VizTextDisplayOptions().title_size(12).value_size(18))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(ACCENT))
        .unit(unit)
        .decimals(0)
        .min(0)
        .max(most)
        .span(6)
        .height(5)
    )


def status_word(title: str, description: str, expression: str) -> stat.Panel:
    return _stat(title, description, query(promql.ranked(expression))).mappings([_status_by_rank()])


def moment(title: str, description: str, seconds: str) -> stat.Panel:
    return _stat(title, description, query(f"1000 * {seconds}")).unit("dateTimeFromNow")


def graph(
    title: str, unit: str, lines: Mapping[str, str], description: str = ""
) -> timeseries.Panel:
    """Show a time series. `lines` gives the query for each legend."""
    targets = [
        query(expression).ref_id(letter).range().legend_format(legend)
        for letter, (legend, expression) in zip(ascii_uppercase, lines.items(), strict=False)
    ]
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .targets([*targets])
        .unit(unit)
        .min(0)
        .legend(common_builders.VizLegendOptions().show_legend(True))
        .tooltip(common_builders.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI))
        .span(8)
        .height(8)
    )


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return (
        panel.stacking(common_builders.StackingConfig().mode(common.StackingMode.NORMAL))
        .line_interpolation(common.LineInterpolation.STEP_AFTER)
        .max_data_points(_FLEET_POINTS)
        .fill_opacity(40)
    )


def statuses_over_time(title: str, expression: str) -> timeseries.Panel:
    description = "Each environment counts with its worst status between two points."
    panel = stacked(graph(title, "none", {"{{status}}": expression}, description)).decimals(0)
    return coloured(panel, STATUS_COLOURS)


def coloured(panel: timeseries.Panel, by_legend: Mapping[str, str]) -> timeseries.Panel:
    for legend, colour in by_legend.items():
        panel.override_by_name(legend, [fixed_colour(colour)])
    return panel


def lanes(title: str, description: str, expression: str, legend: str) -> statetimeline.Panel:
    """Show a lane for each series, filled while it exists."""
    return (
        statetimeline.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .with_target(query(expression).range().legend_format(legend))
        .max_data_points(_FLEET_POINTS)
        .color_scheme(
            dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(WARNING)
        )
        .show_value(common.VisibilityMode.NEVER)
        .legend(common_builders.VizLegendOptions().show_legend(False))
        .span(24)
        .height(8)
    )


def status_lanes(title: str, description: str, ranks: str, legend: str) -> statetimeline.Panel:
    """Show lanes with each status written on them, so that colour is not the only cue."""
    expression = f"min by ({promql.ENVIRONMENT}) ({ranks})"
    return (
        lanes(title, description, expression, legend)
        .mappings([_status_by_rank()])
        .show_value(common.VisibilityMode.AUTO)
        .legend(common_builders.VizLegendOptions().show_legend(True))
    )


def query(expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id("A").datasource(DATA_SOURCE).expr(expression)


def setting(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(id_val=name, value=value)


def fixed_colour(colour: str) -> model.DynamicConfigValue:
    return setting("color", {"mode": "fixed", "fixedColor": colour})


def _stat(title: str, description: str, target: prometheus.Dataquery) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .with_target(target.instant())
        .reduce_options(common_builders.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common.BigValueGraphMode.NONE)
        .thresholds(_thresholds([model.Threshold(value=None, color="text")]))
        .span(4)
        .height(4)
    )


def _thresholds(steps: list[model.Threshold]) -> dashboard.ThresholdsConfig:
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def _status_by_rank() -> model.ValueMap:
    return model.ValueMap(
        options={
            str(rank): model.ValueMappingResult(text=status, color=STATUS_COLOURS[status])
            for status, rank in promql.RANKS.items()
        }
    )
