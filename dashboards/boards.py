"""What the dashboards share: variables, links to each other, and layout."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from dashboards.links import Link
from dashboards.panels import DATA_SOURCE, Panel

DEFAULT_PAGE = "http://localhost:7441"
_TAG = "gpufleet"
# A plain `.` matches no newline before Prometheus 3.
_ANYTHING = "(?s:.*)"


def board(
    title: str,
    uid: str,
    variables: Sequence[dashboard.QueryVariable | dashboard.CustomVariable],
    page: Link,
    rows: Mapping[str, Sequence[Panel]],
) -> dashboard.Dashboard:
    """Build a dashboard. `rows` gives the panels under each heading; an empty one is hidden."""
    address = (
        dashboard.TextBoxVariable("page")
        .label("Page")
        .description("The address of gpufleet's own page, with no slash at its end.")
        .default_value(DEFAULT_PAGE)
        .current(model.VariableOption(text=DEFAULT_PAGE, value=DEFAULT_PAGE))
    )
    others = (
        dashboard.DashboardLink("Dashboards")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags([_TAG])
        .include_vars(True)
        .keep_time(True)
    )
    # The provisioned one. Where it does not exist, Grafana takes another.
    source = (
        dashboard.DatasourceVariable("datasource")
        .label("Data source")
        .type("prometheus")
        .current(model.VariableOption(text="gpufleet", value="gpufleet-prometheus"))
    )
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags([_TAG])
        .refresh("30s")
        .time("now-30m", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .variables([source, *variables, address])
        .link(others)
        .link(page.built().icon("external link"))
    )
    position = 0
    for heading, panels in rows.items():
        if heading:
            built.with_row(dashboard.Row(heading).id(position := position + 1))
        for panel in panels:
            built.with_panel(panel.id(position := position + 1))
    return built


def finished(builder: dashboard.Dashboard) -> model.Dashboard:
    """Build the model with links and annotation switches visible. The SDK hides them in a menu."""
    built = builder.build()
    for control in (*(built.links or ()), *(built.annotations.list_val or ())):
        control.placement = None
    return built


def one_of(name: str, title: str, metric: str, label: str) -> dashboard.QueryVariable:
    """Return a variable that takes one value of a label.

    It depends on no other variable: Grafana cannot parse `label_values` around a newline.
    """
    query = f"label_values(gpufleet_{metric}, {label})"
    return (
        dashboard.QueryVariable(name)
        .label(title)
        .datasource(DATA_SOURCE)
        .query(query)
        .definition(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def any_of(name: str, title: str, metric: str, label: str) -> dashboard.QueryVariable:
    """Return a multi-value variable. All is one short pattern, not a list of a thousand names."""
    return (
        one_of(name, title, metric, label)
        .multi(True)
        .include_all(True)
        .all_value(_ANYTHING)
        .current(model.VariableOption(text="All", value="$__all"))
    )


def group_variable() -> dashboard.QueryVariable:
    return any_of("group", "Group", "host_group_info", "group")


def carried_group() -> dashboard.QueryVariable:
    """Return a hidden Group, so that it survives a visit to a dashboard that does not use it."""
    return group_variable().hide(model.VariableHide.HIDE_VARIABLE)
