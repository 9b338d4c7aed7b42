"""What the filters offer."""

from collections.abc import Sequence

from gpufleet_server.member import Member

# With more, none is suggested, since a part of the list would mislead. Any can still be typed.
_MAX_SUGGESTED_OWNERS = 1000


def choices(members: Sequence[Member]) -> dict[str, list[str]]:
    return {
        "gpus": sorted(set().union(*{member.gpu_names for member in members})),
        "groups": sorted({group for member in members for group in member.groups}),
        "owners": _owners(members),
    }


def _owners(members: Sequence[Member]) -> list[str]:
    owners: set[str] = set()
    for member in members:
        owners |= member.owners
        if len(owners) > _MAX_SUGGESTED_OWNERS:
            return []
    return sorted(owners - {""})
