"""The wording of a rollout's lists, which the terminal and the page share."""

from collections.abc import Sequence

from gpufleet_proto.fleet_pb2 import DriverSupport, Rollout, RolloutHost
from gpufleet_proto.images import name_and_path_in
from gpufleet_proto.text import counted

# By the name of its field, which is also its Ansible group.
LISTS = {
    "safe_now": "Safe now",
    "safe_once_idle": "Safe once idle",
    "safe_after_fixes": "Safe after these fixes",
    "never": "Never",
    "not_judged": "Could not be judged",
    "already_installed": "Already installed",
}

# How many environments' fixes are shown by default. Each takes several judgements.
MAX_FIXES = 50


def alike(hosts: Sequence[RolloutHost]) -> list[tuple[list[str], RolloutHost]]:
    """Group the hosts that have the same reasons and fixes. Return their names, and the first."""
    groups: dict[bytes, tuple[list[str], RolloutHost]] = {}
    for host in hosts:
        key = RolloutHost(
            reasons=host.reasons, fixes=host.fixes, fixes_left_out=host.fixes_left_out
        ).SerializeToString()
        groups.setdefault(key, ([], host))[0].append(host.host)
    return list(groups.values())


def reasons_text(host: RolloutHost) -> str:
    left_out = counted(host.fixes_left_out, "more environment" if host.fixes else "environment")
    return " ".join([*host.reasons, *([f"{left_out} would break."] if host.fixes_left_out else [])])


def has_fixes_left_out(rollout: Rollout) -> bool:
    return any(host.fixes_left_out for name in LISTS for host in getattr(rollout, name))


def place_text(environment: str) -> str:
    """Return an environment's path or, in an image, words for where it is."""
    if not (in_image := name_and_path_in(environment)):
        return environment
    image, path = in_image
    return f"the image {image}" if path == "/" else f"{path} in the image {image}"


def support_text(support: DriverSupport) -> str:
    return f"{support.summary} Driver catalogue of {support.catalogue_date}."
