"""Turns a URL's filters into a Selection, and lists the choices that the filter form offers."""

from collections.abc import Sequence

from werkzeug.exceptions import NotFound

from gpufleet_compat.host_gpu import short_model
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView, natural_key
from gpufleet_server.web import query

_FIELDS = {
    "host": "hosts",
    "group": "groups",
    "owner": "owners",
    "status": "statuses",
    "gpu": "gpus",
    "version": "versions",
    "presence": "presences",
}
KEYS = tuple(_FIELDS)
# Above this no owner is suggested, since a partial list would mislead. Any can still be typed.
_MAX_SUGGESTED_OWNERS = 1000


def selection(*keys: str) -> Selection:
    """Return what the URL gives for these keys. Like a flag, each may be repeated."""
    return Selection(**{_FIELDS[key]: query.texts(key) for key in keys})


def host_named(fleet: Fleet, name: str) -> HostView:
    try:
        hosts = fleet.named(name)
    except InputError as error:
        raise NotFound(f"{error} It may have been renamed or retired.") from None
    return fleet.host_named(name) if len(hosts) > 1 else hosts[0]


def choices(fleet: Fleet) -> dict[str, list[str]]:
    return choices_among(fleet.hosts())


def choices_among(hosts: Sequence[HostView]) -> dict[str, list[str]]:
    """Return the GPUs, groups and owners that the forms offer."""
    names = {name for gpu_names in {host.gpu_names for host in hosts} for name in gpu_names}
    owners: set[str] = set()
    for host in hosts:
        owners.update(host.owners)
        if len(owners) > _MAX_SUGGESTED_OWNERS + 1:
            break
    owners.discard("")
    return {
        # "=" asks for that model alone: an RTX 3060 is not an RTX 3060 Ti.
        "gpus": sorted({f"={short_model(name)}" for name in names}, key=natural_key),
        "groups": sorted(
            {group for own in {host.groups for host in hosts} for group in own}, key=natural_key
        ),
        "owners": sorted(owners, key=natural_key) if len(owners) <= _MAX_SUGGESTED_OWNERS else [],
    }
