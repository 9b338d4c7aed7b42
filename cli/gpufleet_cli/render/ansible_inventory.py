"""A rollout's lists as an Ansible inventory, in YAML.

A host chooses its own name, and Ansible would read ranges, ports and templates in one.
"""

import re
from collections import Counter

import yaml

from gpufleet_proto.fleet_pb2 import Rollout, RolloutHost
from gpufleet_proto.rollout_text import LISTS
from gpufleet_proto.text import printable

_HOSTNAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
# Ansible's groups, and the names under which a playbook would reach the machine that runs it.
_RESERVED = re.compile(
    rf"all|ungrouped|({'|'.join(LISTS)})(_windows)?(_downgrade)?"
    r"|(ip6-)?(localhost|loopback)(?![\w-]).*|[0-9.]+",
    re.I,
)


class _Literal(str):
    """Text that Ansible must not take for a template."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(_Literal, lambda out, text: out.represent_scalar("!unsafe", text, '"'))


def inventory_text(rollout: Rollout) -> str:
    groups: dict[str, dict[str, dict[str, object]]] = {name: {"hosts": {}} for name in LISTS}
    for name in LISTS:
        for host in getattr(rollout, name):
            groups.setdefault(_group(name, host), {"hosts": {}})["hosts"].update([_entry(host)])
    content = {"all": {"vars": {"gpufleet_driver": rollout.driver}, "children": groups}}
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False)


def set_apart(rollout: Rollout) -> Counter[str]:
    """Count the hosts in each group that is not one of the rollout's lists."""
    groups = (_group(name, host) for name in LISTS for host in getattr(rollout, name))
    return Counter(group for group in groups if group not in LISTS)


def unaddressable(rollout: Rollout) -> list[str]:
    """Return the hosts that are listed by id, because their names would not reach them."""
    hosts = (host for name in LISTS for host in getattr(rollout, name))
    return [host.host for host in hosts if not _is_address(host.hostname)]


def _group(name: str, host: RolloutHost) -> str:
    """Return a host's group. A playbook on a safe group expects to upgrade Linux."""
    if not name.startswith("safe_"):
        return name
    return name + "_windows" * (host.os == "windows") + "_downgrade" * host.is_downgrade


def _is_address(name: str) -> bool:
    return bool(_HOSTNAME.fullmatch(name)) and not _RESERVED.fullmatch(name)


def _entry(host: RolloutHost) -> tuple[str, dict[str, str]]:
    # No name under .invalid resolves.
    name = host.hostname if _is_address(host.hostname) else f"{host.host_id}.invalid"
    facts = {"gpufleet_name": host.host, "gpufleet_os": host.os}
    return name, {key: _Literal(printable(text)) for key, text in facts.items()}
