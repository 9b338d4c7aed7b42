"""What the filters offer."""

from collections.abc import Iterable

from gpufleet_server.member import Member

# With more, none is suggested, since a part of the list would mislead. Any can still be typed.
_MAX_SUGGESTED_OWNERS = 1000


def choices(members: Iterable[Member]) -> dict[str, list[str]]:
    gpus: set[str] = set()
    groups: set[str] = set()
    owners: set[str] = set()
    for member in members:
        gpus.update(member.gpu_names)
        groups.update(member.groups)
        owners.update(member.owners)
    return {
        "gpus": sorted(gpus),
        "groups": sorted(groups),
        "owners": sorted(owners - {""}) if len(owners) <= _MAX_SUGGESTED_OWNERS else [],
    }
