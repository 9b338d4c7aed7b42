"""The filters that the lists share, as a URL gives them."""

from collections.abc import Callable, Collection

from werkzeug.exceptions import NotFound

from gpufleet_compat.vocabulary import WORST_FIRST
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.selection import Filter
from gpufleet_server.web import query

_MAX_SEARCH_WORDS = 10


def status() -> str:
    return query.choice("status", WORST_FIRST)


def search_words() -> list[str]:
    words = list(dict.fromkeys(query.text("q").casefold().split()))
    if len(words) > _MAX_SEARCH_WORDS:
        raise InputError(f"Search for at most {_MAX_SEARCH_WORDS} words.")
    # The page says PyTorch, and the facts say torch.
    return ["torch" if word == "pytorch" else word for word in words]


def selection(fleet: Fleet) -> Selection:
    """All but the status, which a list counts before it narrows by it, and the GPU."""
    return Selection(
        hosts=_hosts(fleet),
        groups=filter(None, [query.text("group")]),
        owners=_spellings("owner"),
        versions=filter(None, [query.text("version").strip()]),
    )


def gpu_test(models: Collection[str]) -> Callable[[Member], bool]:
    """A model from the menu is that model alone: RTX 3060 is not RTX 3060 Ti."""
    name = query.text("gpu")
    if not name:
        return lambda _member: True
    if name in models:
        return lambda member: name in member.gpu_names
    wanted = Filter(Selection(gpus=[name]))
    return lambda member: any(wanted.gpu(card.name, card.capability) for card in member.cards)


def host_named(fleet: Fleet, name: str) -> Member:
    try:
        found = fleet.select(Filter(Selection(hosts=[name])))
    except InputError:
        raise NotFound(
            f"No host is called '{name}'. It may have been renamed or retired."
        ) from None
    return fleet.one(name) if found[1:] else found[0]


def _hosts(fleet: Fleet) -> list[str]:
    if not (names := _spellings("host")):
        return []
    labels = {one.row.label for one in fleet.members()}
    return [next((name for name in names if name in labels), names[-1])]


def _spellings(key: str) -> list[str]:
    """A form turns a line's end into CRLF, and a phone's keyboard adds a space after a word."""
    value = query.text(key)
    return list(dict.fromkeys(filter(None, [value, value.replace("\r\n", "\n"), value.strip()])))
