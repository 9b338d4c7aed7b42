"""The wording of a rollout's lists, which the terminal and the page share."""

from collections.abc import Sequence

from gpufleet_proto.fleet_pb2 import DriverSupport, RolloutHost

# By the name of its field, which is also its Ansible group.
LISTS = {
    "safe_now": "Safe now",
    "safe_once_idle": "Safe once idle",
    "safe_after_fixes": "Safe after these fixes",
    "never": "Never",
    "not_judged": "Could not be judged",
    "already_installed": "Already installed",
}


def alike(hosts: Sequence[RolloutHost]) -> list[tuple[list[str], RolloutHost]]:
    """Group the hosts that have the same reasons and fixes. Return their names, and the first."""
    groups: dict[bytes, tuple[list[str], RolloutHost]] = {}
    for host in hosts:
        key = RolloutHost(reasons=host.reasons, fixes=host.fixes).SerializeToString()
        groups.setdefault(key, ([], host))[0].append(host.host)
    return list(groups.values())


def support_text(support: DriverSupport) -> str:
    return f"{support.summary} Driver catalogue of {support.catalogue_date}."
