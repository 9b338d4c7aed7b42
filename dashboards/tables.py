"""The dashboards' tables: their columns, order, links, and what they say when empty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, table
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards import links, promql
from dashboards.panels import DATA_SOURCE, NEUTRAL, STATE_COLOURS, fixed_colour, query, setting

ENVIRONMENT_COLUMNS = {"owner": "Owner", "environment": "Environment", "framework": "Framework"}
VERSION_COLUMNS = {"framework_version": "Version", "cuda_version": "CUDA", "cudnn_version": "cuDNN"}

_NONE = "-"
_LINKS = {
    "hostname": links.HOST,
    "environment": links.ENVIRONMENT,
    "kind": links.ALERTS,
    "owner": links.environments_with("owner"),
    "cause": links.environments_with("cause"),
}
# In pixels, for labels of a known length. Names share the rest.
_WIDTHS = {
    "status": 100,
    "presence": 110,
    "os": 100,
    "gpus": 80,
    "compute_capability": 180,
    "driver_version": 110,
    "cuda_version": 90,
    "cudnn_version": 100,
    "secure_boot": 130,
    "bios_version": 130,
    "part_number": 180,
    "card": 135,
    "uuid": 370,
}
_LONG = {"name": 330, "cause": 220, "environment": 220, "maker": 210}


@dataclass(frozen=True)
class Measure:
    """A column of numbers. NaN is shown as unknown."""

    heading: str
    expression: str
    unit: str = "none"
    bar: bool = False
    most: float | None = None
    decimals: int | None = 0


def listing(
    title: str,
    rows: str | Sequence[Measure],
    columns: Mapping[str, str],
    *,
    when_empty: str = "",
    source: str = promql.ANY_SERVER,
    description: str = "",
    most_first: bool = False,
) -> table.Panel:
    """Show a row for each series, with a column for each label in `columns` and each measure.

    With a plain query, the value is a hidden rank that orders the rows. With `most_first`, the
    first measure does. `when_empty` is said only while the series `source` exists.
    """
    measures = [] if isinstance(rows, str) else rows
    queries = [rows] if isinstance(rows, str) else [measure.expression for measure in rows]
    # Grafana drops a column that no row has. Where a cell is a link, a dash would mislead.
    for label in columns:
        if label not in _LINKS:
            queries = [promql.filled(expression, label, _NONE) for expression in queries]
    if when_empty:
        note = promql.labelled(f"NaN * group({source})", "note", when_empty)
        queries[0] = f"({queries[0]}) or on () {note}"
    targets = [
        query(expression).ref_id(letter).instant().format(PromQueryFormat.TABLE)
        for letter, expression in zip(ascii_uppercase, queries, strict=False)
    ]
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .targets([*targets])
        .transformations(_arranged(columns, measures, most_first))
        .filterable(True)
        .min_width(90)
        .footer(common.TableFooterOptions().reducer([]).enable_pagination(True))
        .no_value("No data")
        # Otherwise the text for an empty table would fill empty cells, and their links.
        .override_by_field_type(
            "string", [setting("noValue", ""), setting("custom.wrapText", True)]
        )
    )
    for label, heading in columns.items():
        if settings := [*_colours(label), *_links(label, columns), *_width(label, columns)]:
            panel.override_by_name(heading, settings)
    for measure in measures:
        panel.override_by_name(measure.heading, _numbers(measure))
    return panel


def environment_listing(
    title: str, with_versions: str, when_empty: str, source: str = promql.ANY_SERVER
) -> table.Panel:
    columns = {"status": "Status", "hostname": "Host", **ENVIRONMENT_COLUMNS, **VERSION_COLUMNS}
    return listing(
        title,
        promql.ranked(with_versions),
        {**columns, "cause": "Cause"},
        when_empty=when_empty,
        source=source,
        description="Worst first. A name leads to the evidence and the fix. CUDA and cuDNN are the "
        "copies that the loader would choose.",
    ).span(24)


def tally(title: str, expression: str, columns: Mapping[str, str], counting: str) -> table.Panel:
    """Show how many series have each value of `columns`, as bars."""
    counts = Measure(counting, f"count by ({', '.join(columns)}) ({expression})", bar=True)
    return listing(title, [counts], columns, when_empty="None", most_first=True)


def _arranged(
    columns: Mapping[str, str], measures: Sequence[Measure], most_first: bool
) -> list[model.DataTransformerConfig]:
    several = len(measures) > 1
    values = [f"Value #{letter}" for letter in ascii_uppercase] if several else ["Value"]
    headings = {"note": "Result", **columns}
    headings |= {value: measure.heading for value, measure in zip(values, measures, strict=False)}
    layout = {
        "excludeByName": {"Time": True, "Value": not measures, "uuid": "uuid" not in columns},
        "indexByName": {label: position for position, label in enumerate(headings)},
        "renameByName": headings,
    }
    # Grafana sorts by one column at a time, and keeps the order of ties.
    keys = [label for label in columns if label != "status"][:2]
    orders = [{"field": label, "desc": False} for label in reversed(keys)]
    if most_first or not measures:
        orders.append({"field": values[0], "desc": most_first})
    step = model.DataTransformerConfig
    return [
        *([step(id_val="merge", options={})] if several else []),
        *(step(id_val="sortBy", options={"sort": [order]}) for order in orders),
        step(id_val="organize", options=layout),
    ]


def _numbers(measure: Measure) -> list[model.DynamicConfigValue]:
    unknown = {"type": "special", "options": {"match": "null+nan", "result": {"text": _NONE}}}
    settings = [setting("unit", measure.unit), setting("mappings", [unknown])]
    if measure.decimals is not None:
        settings.append(setting("decimals", measure.decimals))
    if not measure.bar:
        return [*settings, setting("custom.width", 40 + 8 * max(len(measure.heading), 7))]
    return [
        *settings,
        setting(
            "custom.cellOptions", {"type": "gauge", "mode": "basic", "valueDisplayMode": "text"}
        ),
        fixed_colour(NEUTRAL),
        setting("min", 0),
        *([setting("max", measure.most)] if measure.most else []),
    ]


def _width(label: str, columns: Mapping[str, str]) -> list[model.DynamicConfigValue]:
    pixels = _WIDTHS.get(label) or (len(columns) > 1 and _LONG.get(label))
    return [setting("custom.width", pixels)] if pixels else []


def _colours(label: str) -> list[model.DynamicConfigValue]:
    if label not in STATE_COLOURS:
        return []
    colours = {
        text: model.ValueMappingResult(color=name) for text, name in STATE_COLOURS[label].items()
    }
    return [
        setting("custom.cellOptions", {"type": "color-text"}),
        fixed_colour("text"),
        setting("mappings", [model.ValueMap(options=colours)]),
    ]


def _links(label: str, columns: Mapping[str, str]) -> list[model.DynamicConfigValue]:
    """Return a column's links. An environment gets one only if the row names its host."""
    if label not in _LINKS or (label == "environment" and "hostname" not in columns):
        return []
    built = [link.built().build() for link in _LINKS[label]]
    values = [{"title": to.title, "url": to.url, "targetBlank": to.target_blank} for to in built]
    return [setting("links", values)]
