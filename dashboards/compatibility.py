"""Environments by host, owner and cause; the versions in use; and status over time."""

from grafana_foundation_sdk.builders import dashboard

from dashboards import links, promql
from dashboards.boards import any_of, board, group_variable
from dashboards.panels import (
    STATUS_COLOURS,
    WARNING,
    Panel,
    number,
    status_lanes,
    statuses_over_time,
)
from dashboards.promql import ENVIRONMENT, HOST, chosen, having, in_group, series
from dashboards.tables import VERSION_COLUMNS, environment_listing, listing, tally

MAX_LANES = 40

# The host's variable is not `host`, which on the Host dashboard takes one name and no All.
_WHICH = (chosen("hostname", "hosts"), chosen("owner", "owner"), chosen("framework", "framework"))
_CAUSE = chosen("cause", "cause")
_STATUSES = in_group(having(promql.statuses(*_WHICH), _CAUSE))
_WITH_VERSIONS = promql.with_versions(_STATUSES, *_WHICH)
_IN_IMAGES = f"({_WITH_VERSIONS}) and on (hostname, owner, environment) {series('image_info')}"
_NEEDS_ATTENTION = 'status=~"broken|unknown|degraded"'
_PROJECT = "environment, framework"


def compatibility() -> dashboard.Dashboard:
    variables = [
        group_variable(),
        any_of("hosts", "Host", "host_info", "hostname"),
        any_of("owner", "Owner", "environment_status", "owner"),
        any_of("framework", "Framework", "environment_status", "framework"),
        any_of("cause", "Cause", "environment_status", "cause"),
    ]
    rows = {"": _environments(), "Version drift": _drift(), "Status over time": _over_time()}
    return board("GPU compatibility", links.COMPATIBILITY_UID, variables, links.FLEET_PAGE, rows)


def _environments() -> list[Panel]:
    troubled = having(_STATUSES, _NEEDS_ATTENTION)
    not_ok = having(_STATUSES, 'status!="ok"')
    tallies = [
        tally("By cause", not_ok, {"cause": "Cause", "status": "Status"}, "Environments"),
        tally("By owner", troubled, {"owner": "Owner"}, "Need attention"),
        tally("By host", troubled, {"hostname": "Host"}, "Need attention"),
    ]
    return [
        *(
            number(
                status,
                "Frameworks in environments, each by its worst status over its host's GPUs.",
                having(_STATUSES, f'status="{status}"'),
                alarm=colour,
            )
            for status, colour in STATUS_COLOURS.items()
        ),
        number(
            "Drifting",
            "Names whose copies differ in a version.",
            f"group by ({_PROJECT}) ({_odd_ones()})",
            alarm=WARNING,
        ),
        *(panel.span(span).height(9) for panel, span in zip(tallies, (10, 7, 7), strict=True)),
        environment_listing("Every environment", _WITH_VERSIONS, "None matches").height(16),
        _addons().span(24).height(8),
        environment_listing("Container images", _IN_IMAGES, "No image has a GPU package").height(8),
    ]


def _addons() -> Panel:
    faults = series("addon_fault", *_WHICH, _CAUSE)
    return listing(
        "Add-ons at fault",
        promql.ranked(
            in_group(promql.newest(faults, f"{ENVIRONMENT}, distribution", "status, cause"))
        ),
        {
            "distribution": "Add-on",
            "hostname": "Host",
            "owner": "Owner",
            "environment": "Environment",
            "framework": "Framework",
            "status": "Status",
            "cause": "Cause",
        },
        when_empty="No add-on has a fault",
        description="Packages beside a framework that are broken, degraded or unknown.",
    )


def _odd_ones() -> str:
    """Select the copies of a project with another version than most. In a tie, all are odd.

    A version that is not known differs from none, and a tag such as +cu124 only repeats CUDA's.
    """
    odd = []
    for label in VERSION_COLUMNS:
        known = series("environment_info", *_WHICH, f'{label}!=""')
        copies = f"{promql.newest(known, ENVIRONMENT, label)} and on ({ENVIRONMENT}) ({_STATUSES})"
        copies = f'label_replace({copies}, "{label}", "$1", "{label}", "(.*)[+]cu.*")'
        counts = f"count by ({_PROJECT}, {label}) ({copies})"
        # With a tie, the second largest count is the largest, and none exceeds it.
        two = f"topk by ({_PROJECT}) (2, {counts})"
        second = f"min by ({_PROJECT}) ({two}) and count by ({_PROJECT}) ({counts}) > 1"
        rare = f"{counts} <= on ({_PROJECT}) group_left () ({second})"
        odd.append(f"({copies} and on ({_PROJECT}, {label}) ({rare}))")
    return " or ".join(odd)


def _drift() -> list[Panel]:
    hosts = promql.newest(series("host_info", 'driver_version!=""'), HOST, "driver_version")
    framework = {"framework": "Framework", "framework_version": "Version"}

    def known(label: str) -> str:
        has_one = series("environment_info", f'{label}!=""')
        return f"{_WITH_VERSIONS} and on ({label}) {has_one}"

    tallies = [
        tally(
            "Drivers",
            f"{hosts} and on (hostname) ({_STATUSES})",
            {"driver_version": "Driver"},
            "Hosts",
        ),
        tally("Frameworks", known("framework_version"), framework, "Environments"),
        tally("CUDA", known("cuda_version"), {"cuda_version": "CUDA"}, "Environments"),
        tally("cuDNN", known("cudnn_version"), {"cudnn_version": "cuDNN"}, "Environments"),
    ]
    return [
        *(panel.span(span).height(9) for panel, span in zip(tallies, (5, 9, 5, 5), strict=True)),
        listing(
            "Odd ones out",
            f"({_WITH_VERSIONS}) and on ({ENVIRONMENT}) ({_odd_ones()})",
            {
                "environment": "Environment",
                "hostname": "Host",
                "owner": "Owner",
                "framework": "Framework",
                **VERSION_COLUMNS,
                "status": "Status",
                "cause": "Cause",
            },
            when_empty="Environments of one name have the same versions everywhere",
            description="Those whose versions differ from most others of the same name.",
        )
        .span(24)
        .height(8),
    ]


def _over_time() -> list[Panel]:
    ranks = in_group(promql.worst_status(*_WHICH), promql.in_step)
    ever = promql.in_range(series("environment_status", *_WHICH, _CAUSE, _NEEDS_ATTENTION))
    # The briefest problems matter most.
    troubled = f"max by ({ENVIRONMENT}) ({ever})"
    in_groups = in_group(troubled, promql.in_range)
    return [
        statuses_over_time(
            "Environments by status",
            f"count by (status) ({in_group(promql.worst_status(*_WHICH, _CAUSE), promql.in_step)})",
        ).span(24),
        status_lanes(
            "Environments that needed attention",
            f"At most {MAX_LANES}: those that did for the shortest time in this range.",
            f"({ranks}) and on ({ENVIRONMENT}) bottomk({MAX_LANES}, {in_groups})",
            "{{hostname}} {{owner}} {{environment}} {{framework}}",
        ).height(14),
    ]
