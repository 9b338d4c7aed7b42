"""When each card was in the fleet. What its host's sums leave of that time was not observed."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from gpufleet_common.usage_meter import BEATS_PER_COUNT
from gpufleet_server.store.hosts import heartbeat_seconds
from gpufleet_server.store.tables import hosts
from gpufleet_server.store.usage_tables import usage_hosts


class Host(NamedTuple):
    id: str
    name: str
    label: str
    retired_at: float | None
    goodbye: str | None
    heartbeat_interval: float | None
    cards: list[Any]
    simulated: bool
    counted_since: float
    counted_at: float


_HOSTS = select(*hosts.c[Host._fields[:6]], *usage_hosts.c[Host._fields[6:]]).join(usage_hosts)


class Stay(NamedTuple):
    since: float
    until: float
    host_id: str
    model: str


def counted_hosts(connection: Connection) -> list[Host]:
    """Return every host that has reported. A retired one has its plain name, if no other does."""
    counted = list(map(Host._make, connection.execute(_HOSTS)))
    names = Counter(host.name for host in counted)
    for index, host in enumerate(counted):
        if host.retired_at:
            label = host.name if names[host.name] == 1 else f"{host.name}~{host.id[:6]}"
            counted[index] = host._replace(label=label)
    return counted


def stays(counted: Iterable[Host], start: float, end: float, now: float) -> Iterator[Stay]:
    """Yield the cards' stays, cut to the time from `start` to `end`."""
    by_card: dict[object, list[Stay]] = {}
    for host in counted:
        host_id, first, last = host.id, host.counted_since, _counted_until(host, now)
        for card, model, since, until in host.cards:
            stay = Stay(max(since, first), min(until or last, last), host_id, model)
            # A PCI address names a card only within its host.
            key = card if card.startswith("GPU-") else (host_id, card)
            by_card.setdefault(key, []).append(stay)
    for claims in by_card.values():
        for since, until, host_id, model in claims if len(claims) == 1 else _in_turn(claims):
            if (since := max(since, start)) < (until := min(until, end)):
                yield Stay(since, until, host_id, model)


def seconds_between(edges: Sequence[float], within: Iterable[Stay]) -> list[float]:
    """Return the GPU-seconds between each edge and the next."""
    seconds, arrivals = [0.0] * len(edges), [0] * len(edges)
    for stay in within:
        for moment, sign in ((stay.since, 1), (stay.until, -1)):
            if (after := bisect_right(edges, moment)) < len(edges):
                seconds[after - 1] += sign * (edges[after] - moment)
                arrivals[after] += sign
    cards = 0
    for index, (start, end) in enumerate(pairwise(edges)):
        cards += arrivals[index]
        seconds[index] += cards * (end - start)
    return seconds[:-1]


def _counted_until(host: Host, now: float) -> float:
    """Return when the host's account ends. Sums that are not yet due are not missing."""
    is_waiting = now - host.counted_at < (BEATS_PER_COUNT + 2) * heartbeat_seconds(host)
    return host.retired_at or (host.counted_at if is_waiting and not host.goodbye else now)


def _in_turn(claims: list[Stay]) -> Iterator[Stay]:
    """Give a card that several hosts list, as after a reinstall, to the one that had it last."""
    edges = sorted({moment for stay in claims for moment in (stay.since, stay.until)})
    for since, until in pairwise(edges):
        if holders := [stay for stay in claims if stay.since <= since and until <= stay.until]:
            yield max(holders)._replace(since=since, until=until)
