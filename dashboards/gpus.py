"""GPUs side by side, across hosts: their readings now, and over time."""

from grafana_foundation_sdk.builders import dashboard

from dashboards import links, promql
from dashboards.boards import any_of, board, group_variable
from dashboards.panels import Panel, gauges, graph
from dashboards.promql import GPU, chosen, in_group, measured, newest, once, series
from dashboards.tables import Measure, listing

MAX_LINES = 10

_HOSTS = chosen("hostname", "hosts")
_INFO = series("gpu_info", _HOSTS, chosen("name", "model"))
_GPUS = promql.with_card(in_group(newest(_INFO, GPU, "name")))


def gpus() -> dashboard.Dashboard:
    variables = [
        group_variable(),
        any_of("hosts", "Host", "host_info", "hostname"),
        any_of("model", "Model", "gpu_info", "name"),
    ]
    rows = {"": _now(), "Over time": _over_time()}
    return board("GPU comparison", links.GPUS_UID, variables, links.FLEET_PAGE, rows)


def _reading(name: str) -> str:
    return once(series(f"gpu_{name}", _HOSTS), GPU)


def _named(values: str) -> str:
    return f"({_GPUS}) * on ({GPU}) group_left () ({values})"


def _short(values: str) -> str:
    """Add each card's model without the brand, which would crowd a bar's name out."""
    return f'label_replace({_named(values)}, "name", "$1", "name", "NVIDIA (?:GeForce )?(.+)")'


def _now() -> list[Panel]:
    memory = f"{_reading('memory_used_bytes')} / {_reading('memory_total_bytes')}"
    busy, heat = _reading("utilisation_ratio"), _reading("temperature_celsius")
    measures = [
        Measure("Utilisation", measured(_GPUS, GPU, busy), "percentunit", bar=True, most=1),
        Measure("Memory", measured(_GPUS, GPU, memory), "percentunit", bar=True, most=1),
        Measure("Temperature", measured(_GPUS, GPU, heat), "celsius", bar=True, most=100),
        Measure("Power", measured(_GPUS, GPU, _reading("power_watts")), "watt"),
    ]
    by_model = [
        ("Mean utilisation, by model", "percentunit", 1, f"avg by (name) ({_short(busy)})"),
        ("Hottest card, by model", "celsius", 100, f"max by (name) ({_short(heat)})"),
    ]
    return [
        *(
            gauges(title, unit, most, f"sort_desc({values})", "{{name}}").span(12).height(8)
            for title, unit, most, values in by_model
        ),
        listing(
            "Every GPU",
            measures,
            {"name": "GPU", "hostname": "Host", "card": "UUID"},
            description="By model, so that like stands beside like. A heading sorts by it.",
        )
        .span(24)
        .height(16),
    ]


def _over_time() -> list[Panel]:
    def highest(title: str, unit: str, name: str) -> Panel:
        means = f"avg_over_time({series(f'gpu_{name}', _HOSTS)}[$__range] @ end())"
        among = in_group(promql.in_range(_INFO), promql.in_range)
        top = f"topk({MAX_LINES}, {once(means, GPU)} and on ({GPU}) ({among}))"
        lines = {"{{hostname}} {{card}}": f"{_named(_reading(name))} and on ({GPU}) {top}"}
        description = f"The {MAX_LINES} chosen GPUs with the highest mean in this range."
        return graph(title, unit, lines, description).span(12).height(9)

    return [
        highest("Utilisation", "percentunit", "utilisation_ratio"),
        highest("Memory", "bytes", "memory_used_bytes"),
        highest("Temperature", "celsius", "temperature_celsius"),
        highest("Power", "watt", "power_watts"),
    ]
