"""The kinds of panel that the dashboards are made of, in one style."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common as common_builders
from grafana_foundation_sdk.builders import (
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards import links, promql

Panel = stat.Panel | statetimeline.Panel | table.Panel | timeseries.Panel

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
ENVIRONMENT_COLUMNS = {"owner": "Owner", "environment": "Environment", "framework": "Framework"}
VERSION_COLUMNS = {"framework_version": "Version", "cuda_version": "CUDA", "cudnn_version": "cuDNN"}

_LINKS = {
    "hostname": links.HOST,
    "environment": links.ENVIRONMENT,
    "kind": links.ALERTS,
    "owner": links.environments_with("owner"),
    "cause": links.environments_with("cause"),
}
_COLOURS = {
    "status": STATUS_COLOURS,
    "presence": {"silent": WARNING},
    "health": {"database failing": WARNING, "gives no metrics": WARNING},
}
# A day at this many points is still quick for some thousands of series.
_FLEET_POINTS = 200


def number(
    title: str, description: str, expression: str, *, alarm: str | None = None
) -> stat.Panel:
    """Show how many series there are. With `alarm`, take that colour above zero."""
    steps = [model.Threshold(value=None, color="text")]
    steps += [model.Threshold(value=1, color=alarm)] if alarm else []
    panel = _stat(title, description, query(promql.total(expression)))
    return panel.thresholds(_thresholds(steps)).no_value("no server")


def word(title: str, description: str, expression: str, label: str) -> stat.Panel:
    """Show a label's value, or "none" where it is empty.

    The query supplies that word, because Grafana ignores "No value" in a tile that shows a name.
    """
    named = f'label_replace({expression}, "{label}", "none", "{label}", "")'
    panel = _stat(title, description, query(named).legend_format(f"{{{{{label}}}}}"))
    return panel.text_mode(common.BigValueTextMode.NAME)


def status_word(title: str, description: str, expression: str) -> stat.Panel:
    return _stat(title, description, query(promql.ranked(expression))).mappings([_status_by_rank()])


def moment(title: str, description: str, seconds: str) -> stat.Panel:
    return _stat(title, description, query(f"1000 * {seconds}")).unit("dateTimeFromNow")


def listing(
    title: str,
    expression: str,
    columns: Mapping[str, str],
    *,
    when_empty: str,
    description: str = "",
    most_first: bool = False,
) -> table.Panel:
    """Show a row for each series, sorted by its value and then by its columns from left to right.

    `columns` gives the headings by label; "Value" is the value.
    """
    layout = {
        "excludeByName": {"Time": True, "Value": "Value" not in columns},
        "indexByName": {label: position for position, label in enumerate(columns)},
        "renameByName": dict(columns),
    }
    # Grafana sorts by one column at a time, and keeps the order of ties.
    keys = [label for label in columns if label not in ("status", "Value")][:2]
    orders = [{"field": label, "desc": False} for label in reversed(keys)]
    orders.append({"field": "Value", "desc": most_first})
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .with_target(query(expression).instant().format(PromQueryFormat.TABLE))
        .transformations([_transformation("sortBy", {"sort": [order]}) for order in orders])
        .with_transformation(_transformation("organize", layout))
        .filterable(True)
        .min_width(90)
        .footer(common_builders.TableFooterOptions().reducer([]).enable_pagination(True))
        .no_value(when_empty)
        # Otherwise the text for an empty table would fill empty cells, and their links.
        .override_by_field_type("string", [setting("noValue", "")])
    )
    for label, heading in columns.items():
        if settings := [*_colours_of(label), *_links_of(label, columns)]:
            panel.override_by_name(heading, settings)
    return panel


def environment_listing(title: str, with_versions: str, when_empty: str) -> table.Panel:
    columns = {"status": "Status", "hostname": "Host", **ENVIRONMENT_COLUMNS, **VERSION_COLUMNS}
    return listing(
        title,
        promql.ranked(with_versions),
        {**columns, "cause": "Cause"},
        when_empty=when_empty,
        description="Worst first. A name leads to the evidence and the fix. CUDA and cuDNN are the "
        "copies that the loader would choose.",
    ).span(24)


def tally(title: str, expression: str, columns: Mapping[str, str], counting: str) -> table.Panel:
    """Show how many series have each value of `columns`, as bars."""
    counts = f"count by ({', '.join(columns)}) ({expression})"
    bar = [
        setting("custom.cellOptions", {"type": "gauge", "mode": "basic"}),
        setting("color", {"mode": "fixed", "fixedColor": NEUTRAL}),
        setting("min", 0),
    ]
    columns = {**columns, "Value": counting}
    panel = listing(title, counts, columns, when_empty="None", most_first=True)
    return panel.override_by_name(counting, bar)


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
    panel = stacked(graph(title, "none", {"{{status}}": expression})).decimals(0)
    return coloured(panel, STATUS_COLOURS)


def coloured(panel: timeseries.Panel, by_legend: Mapping[str, str]) -> timeseries.Panel:
    for legend, colour in by_legend.items():
        panel.override_by_name(legend, [setting("color", {"mode": "fixed", "fixedColor": colour})])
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


def _transformation(name: str, options: Mapping[str, Any]) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(id_val=name, options=options)


def _status_by_rank() -> model.ValueMap:
    return model.ValueMap(
        options={
            str(rank): model.ValueMappingResult(text=status, color=STATUS_COLOURS[status])
            for status, rank in promql.RANKS.items()
        }
    )


def _colours_of(label: str) -> Sequence[model.DynamicConfigValue]:
    if label not in _COLOURS:
        return []
    colours = {text: model.ValueMappingResult(color=name) for text, name in _COLOURS[label].items()}
    return [
        setting("custom.cellOptions", {"type": "color-text"}),
        setting("color", {"mode": "fixed", "fixedColor": "text"}),
        setting("mappings", [model.ValueMap(options=colours)]),
    ]


def _links_of(label: str, columns: Mapping[str, str]) -> Sequence[model.DynamicConfigValue]:
    """Return a column's links. An environment gets one only if the row names its host."""
    if label not in _LINKS or (label == "environment" and "hostname" not in columns):
        return []
    built = [link.built().build() for link in _LINKS[label]]
    values = [{"title": to.title, "url": to.url, "targetBlank": to.target_blank} for to in built]
    return [setting("links", values)]
