"""One host: its environments and its GPUs' readings, with its upgrades marked on them."""

from grafana_foundation_sdk.builders import dashboard

from dashboards import links, promql
from dashboards.boards import any_of, board, carried_group, one_of
from dashboards.panels import (
    ACCENT,
    DATA_SOURCE,
    NEUTRAL,
    WARNING,
    Panel,
    gauges,
    graph,
    lanes,
    moment,
    number,
    query,
    setting,
    stacked,
    status_lanes,
    status_word,
    word,
)
from dashboards.promql import ENVIRONMENT, GPU, HOST, VERSIONS, in_step, labelled, newest, once
from dashboards.tables import Measure, environment_listing, listing

_THIS = promql.chosen("hostname", "host")
_CARDS = promql.chosen("uuid", "gpu")
_KNOWN = promql.series("host_info", _THIS)
_CARD = "{{card}}"
_DASHED = [
    setting("custom.lineStyle", {"fill": "dash", "dash": [10, 10]}),
    # They would crowd the cards out of the legend.
    setting("custom.hideFrom", {"legend": True, "tooltip": False, "viz": False}),
]


def host() -> dashboard.Dashboard:
    rows = {"": _tiles() + _gauges() + _summary(), "Readings": _readings(), "Health": _health()}
    variables = [one_of("host", "Host", "host_info", "hostname"), _gpu_picker(), carried_group()]
    built = board("GPU host", links.HOST_UID, variables, links.CHOSEN_HOST_PAGE, rows)
    return built.annotations([*_annotations()])


def _own(name: str, *matchers: str) -> str:
    return promql.series(name, _THIS, *matchers)


def _of_cards(name: str) -> str:
    return _own(f"gpu_{name}", _CARDS)


def _reading(name: str, *labels: str) -> str:
    return promql.with_card(once(_of_cards(name), ", ".join([GPU, *labels])))


def _gpu_picker() -> dashboard.QueryVariable:
    """Return a variable whose values are the host's UUIDs, each shown with its model."""
    cards = promql.with_card(_own("gpu_info"))
    shown = f'group by (shown, uuid) (label_join({cards}, "shown", " ", "name", "card"))'
    return (
        any_of("gpu", "GPU", "gpu_info", "uuid")
        .query(f"query_result({shown})")
        .definition(f"query_result({shown})")
        .regex('/shown="(?<text>.*)", ?uuid="(?<value>.*)"/')
    )


def _gauges() -> list[Panel]:
    def share(part: str, whole: str) -> str:
        return f"({_reading(part)}) / ({_reading(whole)})"

    return [
        gauges(title, unit, most, expression, _CARD)
        for title, unit, most, expression in (
            ("Utilisation now", "percentunit", 1, _reading("utilisation_ratio")),
            ("Memory now", "percentunit", 1, share("memory_used_bytes", "memory_total_bytes")),
            ("Temperature now", "celsius", 100, _reading("temperature_celsius")),
            (
                "Power now, of its limit",
                "percentunit",
                1,
                share("power_watts", "power_limit_watts"),
            ),
        )
    ]


def _tiles() -> list[Panel]:
    status, presence = (newest(_own(f"host_{key}"), HOST, key) for key in ("status", "presence"))
    driver = newest(_own("host_info"), HOST, "driver_version")
    seen, changed = (
        once(_own(f"host_last_{key}_timestamp_seconds"), HOST) for key in ("seen", "change")
    )
    return [
        status_word("Status", "The worst of its verdicts.", status),
        word("Presence", "Online, off after a goodbye, or silent.", presence, "presence"),
        word("Driver", "The version of NVIDIA's driver.", driver, "driver_version"),
        moment("Last seen", "When its agent was last heard.", seen),
        moment("Last change", "When its agent last reported a change.", changed),
        number("Open alerts", "By kind.", promql.alerts(_THIS), alarm=WARNING, source=_KNOWN),
    ]


def _summary() -> list[Panel]:
    gpus = newest(_of_cards("info"), GPU, "name, compute_capability")
    memory = promql.measured(gpus, GPU, once(_of_cards("memory_total_bytes"), GPU))
    environments = promql.with_versions(promql.statuses(_THIS), _THIS)
    return [
        environment_listing("Environments", environments, "It has no environment", _KNOWN).height(
            9
        ),
        listing(
            "GPUs",
            [Measure("Memory", memory, "bytes", decimals=None)],
            {
                "hostname": "Host",
                "name": "GPU",
                "compute_capability": "Compute capability",
                "uuid": "UUID",
            },
            when_empty="It has no GPU",
            source=_KNOWN,
        )
        .span(24)
        .height(7),
        listing(
            "Alerts",
            promql.alerts(_THIS),
            {"hostname": "Host", "kind": "Kind", "state": "State"},
            when_empty="No open alerts",
            source=_KNOWN,
        )
        .span(24)
        .height(6),
        status_lanes(
            "Status over time",
            "Each environment's worst over the GPUs.",
            promql.worst_status(_THIS),
            "{{owner}} {{environment}} {{framework}}",
        ),
    ]


def _against_limit(title: str, unit: str, name: str, limit: str, description: str = "") -> Panel:
    lines = {_CARD: _reading(name), f"{_CARD}, at most": _reading(limit)}
    description = f"A dashed line is the card's limit. {description}".strip()
    return graph(title, unit, lines, description).override_by_query("B", _DASHED)


def _readings() -> list[Panel]:
    by_user = once(_of_cards("user_memory_bytes"), f"{GPU}, username")
    return [
        graph("Utilisation", "percentunit", {_CARD: _reading("utilisation_ratio")}).max(1),
        _against_limit("Memory", "bytes", "memory_used_bytes", "memory_total_bytes"),
        stacked(
            graph(
                "Memory by user",
                "bytes",
                {"{{username}}": f"sum by (username) ({by_user})"},
                "Over the chosen GPUs.",
            )
        ),
        graph("Temperature", "celsius", {_CARD: _reading("temperature_celsius")}),
        _against_limit("Power", "watt", "power_watts", "power_limit_watts"),
        graph(
            "Fan",
            "percentunit",
            {_CARD: _reading("fan_speed_ratio")},
            "Cards for servers and laptops report none.",
        ).axis_soft_max(1),
        graph("Clocks", "hertz", {_CARD + ", {{clock}}": _reading("clock_hertz", "clock")}),
        _against_limit(
            "PCIe generation",
            "none",
            "pcie_generation",
            "pcie_max_generation",
            "An idle card slows its link to save power.",
        ).decimals(0),
        _against_limit("PCIe lanes", "none", "pcie_width", "pcie_max_width").decimals(0),
    ]


def _health() -> list[Panel]:
    asleep = labelled(in_step(_of_cards("asleep")), "reason", "asleep")
    held_down = once(f"{in_step(_of_cards('throttled'))} or {asleep}", f"{GPU}, reason")
    return [
        lanes(
            "Throttled or asleep",
            "Why a card's clocks were held down. A power cap is normal under load.",
            promql.with_card(held_down),
            _CARD + ", {{reason}}",
        )
        .no_value("None recorded in this range")
        .height(6),
        graph(
            "ECC errors",
            "none",
            {_CARD + ", {{type}}": _reading("ecc_errors_total", "type")},
            "Since the driver was loaded. GeForce cards report none.",
        )
        .decimals(0)
        .span(12),
        graph(
            "XID events",
            "none",
            {_CARD + ", XID {{xid}}": _reading("xid_events_total", "xid")},
            "How many there have been. Programs cause some, such as 13, 31 and 43.",
        )
        .decimals(0)
        .span(12),
    ]


def _annotations() -> list[dashboard.AnnotationQuery]:
    """Return the annotations. Names go in tags, since Grafana reads their text as HTML."""
    changed = f"1000 * {once(_own('host_last_change_timestamp_seconds'), HOST)}"

    def replacing(metric: str, subject: str, labels: str) -> str:
        """Select the series that are new since the previous step, and whose subject is not."""
        now, before = _own(metric), f"{_own(metric)} offset $__interval"
        new = f"{once(now, f'{subject}, {labels}')} unless on ({subject}, {labels}) {before}"
        return f"({new} and on ({subject}) {before}) * on (hostname) group_left () ({changed})"

    xids = f"1000 * {once(_of_cards('xid_last_timestamp_seconds'), f'{GPU}, xid')}"
    return [
        _marks("Driver upgrades", replacing("host_info", HOST, "driver_version"), "New driver")
        .tag_keys("driver_version")
        .icon_color(ACCENT),
        _marks(
            "Environment upgrades",
            replacing("environment_info", ENVIRONMENT, VERSIONS),
            "New versions in an environment",
        )
        .tag_keys(f"owner,environment,framework,{VERSIONS.replace(' ', '')}")
        .icon_color("#ff85c0"),
        _marks("Any change", changed, "The host reported a change").icon_color(NEUTRAL),
        _marks("XID events", xids, "XID {{xid}}").tag_keys("uuid").icon_color(WARNING),
    ]


def _marks(name: str, milliseconds: str, title: str) -> dashboard.AnnotationQuery:
    """Return an annotation whose query's values are the times of events."""
    return (
        dashboard.AnnotationQuery()
        .name(name)
        .datasource(DATA_SOURCE)
        .target(query(milliseconds).ref_id("Anno").range())
        # Older releases of Grafana read the query from here.
        .expr(milliseconds)
        .title_format(title)
        .use_value_for_time(True)
    )
