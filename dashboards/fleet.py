"""The fleet overview: what needs attention first, then every host, then the server itself."""

from grafana_foundation_sdk.builders import dashboard

from dashboards import links, promql
from dashboards.boards import board, group_variable
from dashboards.panels import (
    ACCENT,
    NEUTRAL,
    STATUS_COLOURS,
    WARNING,
    Panel,
    coloured,
    graph,
    number,
    stacked,
    statuses_over_time,
)
from dashboards.promql import (
    GPU,
    HOST,
    extended,
    in_group,
    joined,
    labelled,
    newest,
    once,
    rate,
    series,
)
from dashboards.tables import ENVIRONMENT_COLUMNS, listing
from gpufleet_compat.catalogue.nvidia import xid_needs

_STATUSES = in_group(promql.statuses())
_ALERTS = in_group(promql.alerts())
_GPUS = newest(series("gpu_info"), GPU, "name, compute_capability")
_UTILISATION = once(series("gpu_utilisation_ratio"), GPU)
# As for `gpufleet find`: a desktop keeps a GPU a few per cent busy.
_BUSY = f"{_UTILISATION} > 0.1"
_IDLE = f"{_UTILISATION} <= 0.1 or {once(series('gpu_asleep'), GPU)}"


def fleet_overview() -> dashboard.Dashboard:
    rows = {"": [*_numbers(), *_attention()], "Hosts": _hosts(), "The server": _server()}
    return board("GPU fleet", links.FLEET_UID, [group_variable()], links.FLEET_PAGE, rows)


def _numbers() -> list[Panel]:
    meanings = {
        "broken": "Environments that fail, or silently use the CPU.",
        "unknown": "Environments of which a needed fact could not be read.",
        "degraded": "Environments that run on the GPU at a real cost.",
    }
    presence = newest(series("host_presence"), HOST, "presence")
    silent = series("host_presence", 'presence="silent"')
    panels = [
        number("Open alerts", "By host and kind.", _ALERTS, alarm=WARNING),
        *(
            number(
                status.capitalize(),
                meaning,
                promql.having(_STATUSES, f'status="{status}"'),
                alarm=STATUS_COLOURS[status],
            )
            for status, meaning in meanings.items()
        ),
        number(
            "Silent hosts",
            "Not heard from, with no shutdown or sleep.",
            in_group(f"{presence} and on (hostname, presence) {silent}"),
            alarm=WARNING,
        ),
        number("Hosts", "All that have reported.", in_group(presence)),
        number("GPUs", "In all hosts.", in_group(_GPUS)),
        number("Idle GPUs", "At most 10% busy, or asleep, in a host that is on.", in_group(_IDLE)),
    ]
    return [panel.span(3) for panel in panels]


def _attention() -> list[Panel]:
    troubled = promql.having(_STATUSES, 'status=~"broken|unknown|degraded"')
    return [
        listing(
            "Needs attention",
            promql.ranked(troubled),
            {"status": "Status", "hostname": "Host", **ENVIRONMENT_COLUMNS, "cause": "Cause"},
            when_empty="No environment needs attention",
            description="An environment's name leads to the evidence and the fix.",
        )
        .span(24)
        .height(10),
        listing(
            "Alerts",
            _ALERTS,
            {"hostname": "Host", "kind": "Kind", "state": "State"},
            when_empty="No open alerts",
        )
        .span(24)
        .height(8),
        listing(
            "GPUs to look at",
            in_group(extended(_gpu_troubles(), GPU, "name", series("gpu_info"))),
            {"hostname": "Host", "name": "GPU", "trouble": "Why", "uuid": "UUID"},
            when_empty="No GPU is in trouble",
            description="Worst first. XID events are of the last day. A power cap is left out.",
        )
        .span(24)
        .height(8),
    ]


def _gpu_troubles() -> str:
    """Return a query for each GPU's troubles, whose value is 1 for the worst kind."""
    slowed = series("gpu_throttled", 'reason=~"thermal|hardware-slowdown|power-brake"')
    uncorrected = series("gpu_ecc_errors_total", 'type="uncorrected"')
    grave = "|".join(str(xid) for xid in range(1000) if xid_needs(xid) in ("reset", "hardware"))
    grave_xids, other_xids = (
        f"{series('gpu_xid_last_timestamp_seconds', matcher)} > time() - 86400"
        for matcher in (f'xid=~"{grave}"', f'xid!~"{grave}"')
    )
    # Some cards give up lanes at rest, so only a busy one's link counts.
    narrow = f"{series('gpu_pcie_width')} < {series('gpu_pcie_max_width')} / 2"
    worst_first = [
        labelled(series("gpu_fault"), "trouble", "$1", "cause"),
        labelled(f"{uncorrected} > 0", "trouble", "uncorrected ECC errors"),
        labelled(grave_xids, "trouble", "XID $1", "xid"),
        labelled(slowed, "trouble", "throttled: $1", "reason"),
        labelled(f"{narrow} and on ({GPU}) {_BUSY}", "trouble", "narrow PCIe link"),
        labelled(other_xids, "trouble", "XID $1", "xid"),
    ]
    return " or ".join(
        f"{rank} * group by ({GPU}, trouble) ({trouble})"
        for rank, trouble in enumerate(worst_first, start=1)
    )


def _hosts() -> list[Panel]:
    hosts = promql.ranked(newest(series("host_status"), HOST, "status"))
    hosts = joined(hosts, HOST, "os, driver_version", series("host_info"))
    hosts = joined(hosts, HOST, "presence", series("host_presence"))
    model = "hostname, name, compute_capability"
    models = f'count_values by ({model}) ("gpus", count by ({model}) ({_GPUS}))'
    no_gpu = labelled(f"group by (hostname) ({series('host_info')})", "gpus", "0")
    every_host = (
        f"({models} or on (hostname) {no_gpu})"
        f" * on (hostname) group_left (status, os, driver_version, presence) ({hosts})"
    )
    columns = {"status": "Status", "hostname": "Host", "name": "GPU", "gpus": "GPUs"}
    columns |= {"compute_capability": "Compute capability", "driver_version": "Driver"}
    columns |= {"os": "System", "presence": "Presence"}
    use = {"busy": f"count({in_group(_BUSY)})", "idle": f"count({in_group(_IDLE)})"}
    return [
        listing(
            "Every host",
            in_group(every_host),
            columns,
            when_empty="No host has reported",
            description="Worst first. A host with two models of GPU has a row for each.",
        )
        .span(24)
        .height(16),
        statuses_over_time(
            "Environments by status",
            f"count by (status) ({in_group(promql.worst_status(), promql.in_step)})",
        ),
        coloured(
            stacked(graph("GPUs in use", "none", use)), {"busy": ACCENT, "idle": NEUTRAL}
        ).decimals(0),
        graph(
            "Hosts that need you, by reason",
            "none",
            {"{{kind}}": once(series("attention_hosts"), "kind")},
            "As in `gpufleet status`, for all groups. The line for driver follows a rollout.",
        ).decimals(0),
    ]


def _server() -> list[Panel]:
    """Return the server's panels. Each server answers its own calls, so those are summed."""
    calls = rate("gpufleet_server_calls_total")
    times = rate("gpufleet_server_call_duration_seconds_bucket")
    panels: list[Panel] = [
        listing(
            "Servers",
            _servers(),
            {"instance": "Server", "version": "Version", "health": "Health"},
            description="One that cannot read its database gives no metrics.",
        ).height(8),
        graph("Calls, by result", "reqps", {"{{code}}": f"sum by (code) ({calls})"}),
        graph(
            "Time for a call, 95th percentile",
            "s",
            {"{{method}}": f"histogram_quantile(0.95, sum by (method, le) ({times})) >= 0"},
        ),
        graph(
            "Notifications that failed, and wait",
            "none",
            {"{{channel}}": once(series("server_outbox_messages"), "channel")},
        ),
        graph(
            "Processor",
            "percentunit",
            _of_servers(rate("process_cpu_seconds_total")),
        ),
        graph("Memory", "bytes", _of_servers("process_resident_memory_bytes")),
    ]
    return [panel.span(8) for panel in panels]


def _servers() -> str:
    """Return a query for each server's health. One with no metrics is found by its job label."""
    versions = "group by (instance, version) (gpufleet_server_info)"
    absent = "up == 0 and on (job) last_over_time(gpufleet_server_info[$__range])"
    states = {
        "database failing": f"{versions} and on (instance) gpufleet_server_database_up == 0",
        "works": versions,
        "gives no metrics": f"group by (instance) ({absent})",
    }
    return " or on (instance) ".join(
        labelled(expr, "health", text) for text, expr in states.items()
    )


def _of_servers(expression: str) -> dict[str, str]:
    """Limit a process metric to gpufleet's servers: other programs export the same names."""
    return {"{{instance}}": f"{expression} and on (job, instance) gpufleet_server_info"}
