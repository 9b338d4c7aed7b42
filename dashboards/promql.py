"""Queries that stay right when several servers are scraped, and for any name."""

from collections.abc import Callable

from gpufleet_compat.model.status import WORST_FIRST

HOST = "hostname"
GPU = "hostname, uuid"
ENVIRONMENT = "hostname, owner, environment, framework"
VERSIONS = "framework_version, cuda_version, cudnn_version"
ANY_SERVER = "gpufleet_server_info"

# 1 for the worst status, and so on.
RANKS = {status: rank for rank, status in enumerate(WORST_FIRST, start=1)}
_RANKS = " or ".join(
    f'label_replace(vector({rank}), "status", "{status}", "", "")' for status, rank in RANKS.items()
)


def chosen(label: str, variable: str) -> str:
    """Return a matcher for a variable's values.

    Grafana's own escaping for Prometheus leaves newlines, and in some releases double quotes, as
    they are. A raw string takes both, and needs only the escapes of a regular expression.
    """
    return f"{label}=~`${{{variable}:regex}}`"


def series(name: str, *matchers: str) -> str:
    inside = ", ".join(filter(None, matchers))
    return f"gpufleet_{name}{{{inside}}}" if inside else f"gpufleet_{name}"


def once(selector: str, labels: str) -> str:
    """Drop `instance`, so that a series that two servers export counts once."""
    return f"max by ({labels}) ({selector})"


def newest(selector: str, subject: str, labels: str) -> str:
    """Select 1 for each subject, with the labels from the server that was scraped last.

    Just after a change, two servers' latest scrapes differ. Keeping both would count the subject
    twice, and make every join on it fail.
    """
    return f"group by ({subject}, {labels}) (topk by ({subject}) (1, timestamp({selector})))"


def joined(left: str, subject: str, labels: str, selector: str) -> str:
    """Add more labels of the same subject to `left`."""
    return f"({left}) * on ({subject}) group_left ({labels}) {newest(selector, subject, labels)}"


def ranked(expression: str) -> str:
    """Replace each 1 with the rank of its status."""
    return f"({expression}) * on (status) group_left () ({_RANKS})"


def statuses(*matchers: str) -> str:
    return newest(series("environment_status", *matchers), ENVIRONMENT, "status, cause")


def having(expression: str, *matchers: str) -> str:
    """Filter the result of `statuses`. Matching any earlier could pick the older scrape."""
    wanted = series("environment_status", *matchers)
    return f"({expression}) and on ({ENVIRONMENT}, status, cause) {wanted}"


def with_versions(expression: str, *matchers: str) -> str:
    return joined(expression, ENVIRONMENT, VERSIONS, series("environment_info", *matchers))


def in_step(selector: str) -> str:
    """Select what exists at any time from a graph's point to the next, however briefly.

    It looks ahead because Grafana puts the last point up to a step before the present.
    """
    return f"(max_over_time({selector}[$__interval] offset -$__interval) or {selector})"


def in_range(selector: str) -> str:
    """Count the samples in a graph's whole range, with the same result at every point."""
    whole = f"{selector}[$__range] @ end()"
    return f"(count_over_time({whole} offset -$__interval) or count_over_time({whole}))"


def rate(selector: str) -> str:
    """Return a counter's rate, even if scrapes are rarer than Grafana's data source says."""
    return f"(rate({selector}[$__rate_interval]) or rate({selector}[5m]))"


def worst_status(*matchers: str) -> str:
    """Select each environment's worst rank in each step of a graph."""
    known = once(in_step(series("environment_status", *matchers)), f"{ENVIRONMENT}, status")
    return f"bottomk by ({ENVIRONMENT}) (1, {ranked(known)})"


def alerts(*matchers: str) -> str:
    """Select the alerts, with a label that says whether each is silenced."""
    states = (
        labelled(once(series(name, *matchers), "hostname, kind"), "state", state)
        for name, state in (("alert_silenced", "silenced"), ("alert_active", "firing"))
    )
    return " or on (hostname, kind) ".join(states)


def labelled(expression: str, label: str, text: str, source: str = "") -> str:
    """Set a label to `text`, in which $1 stands for the value of the label `source`."""
    return f'label_replace({expression}, "{label}", "{text}", "{source}", "(.*)")'


def filled(expression: str, label: str, text: str) -> str:
    """Set a label to `text` where it is empty."""
    return f'label_replace({expression}, "{label}", "{text}", "{label}", "")'


def extended(left: str, subject: str, labels: str, selector: str) -> str:
    """Add more labels, as `joined` does, but keep the subjects that have none."""
    return f"({joined(left, subject, labels, selector)}) or on ({subject}) ({left})"


def measured(subjects: str, subject: str, values: str) -> str:
    """Give each of `subjects` its value, or NaN if it has none."""
    known = f"({subjects}) * on ({subject}) group_left () ({values})"
    return f"{known} or on ({subject}) NaN * ({subjects})"


def with_card(expression: str) -> str:
    """Add `card`: enough of a GPU's UUID to tell two of one model apart."""
    return f'label_replace({expression}, "card", "$1", "uuid", "(.{{0,12}}).*")'


def in_group(expression: str, when: Callable[[str], str] = str) -> str:
    """Keep the chosen groups' hosts. Only All matches `host_info`, which adds ungrouped hosts."""
    group = chosen("group", "group")
    hosts = " or ".join(when(series(name, group)) for name in ("host_group_info", "host_info"))
    return f"({expression}) and on (hostname) ({hosts})"


def total(expression: str, source: str = ANY_SERVER) -> str:
    """Count the series. While `source` is absent it gives nothing, not a reassuring 0."""
    return f"count({expression}) or 0 * max({source})"
