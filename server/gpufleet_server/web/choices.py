"""What the filters offer."""

from collections.abc import Sequence

from gpufleet_server.fleet.filters import short_model
from gpufleet_server.fleet.host import HostView, natural_key

# With more, none is suggested, since a part of the list would mislead. Any can still be typed.
_MAX_SUGGESTED_OWNERS = 1000


def choices(members: Sequence[HostView]) -> dict[str, list[str]]:
    names: set[str] = set().union(*{member.gpu_names for member in members})
    return {
        # "=" asks for that model alone: an RTX 3060 is not an RTX 3060 Ti.
        "gpus": sorted({f"={short_model(name)}" for name in names}, key=natural_key),
        "groups": sorted({group for member in members for group in member.groups}, key=natural_key),
        "owners": _owners(members),
    }


def _owners(members: Sequence[HostView]) -> list[str]:
    owners: set[str] = set()
    for member in members:
        owners |= member.owners
        if len(owners) > _MAX_SUGGESTED_OWNERS:
            return []
    return sorted(owners - {""}, key=natural_key)
