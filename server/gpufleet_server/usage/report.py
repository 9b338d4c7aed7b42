"""GPU-hours over a period, by user, host, group or model."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection

from gpufleet_common.usage_meter import DAY, FIELDS
from gpufleet_compat.host_gpu import short_model
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import UsageReply, UsageRequest, UsageRow
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter
from gpufleet_server.fleet.host import natural_key
from gpufleet_server.runtime.pacing import paced
from gpufleet_server.store import usage_sums
from gpufleet_server.store.usage_sums import SPANS, WEEK, add_to
from gpufleet_server.usage import capacity
from gpufleet_server.usage.capacity import Host
from gpufleet_server.usage.period import TIME_ZONE, date_of, period_of
from gpufleet_server.usage.selection import Wanted

SUBJECTS = ("user", "host", "group", "model")
NO_GROUP = "(no group)"
# A longer period's timeline is by week.
MAX_DAILY_DAYS = 63

# The stored sums, then the seconds that were not observed, and how many parts are simulated.
_Sums = list[float]
_NOTHING = (0.0,) * (len(FIELDS) + 2)


def usage(fleet: Fleet, request: UsageRequest) -> UsageReply:
    by = request.by.strip().lower() or SUBJECTS[0]
    if by not in SUBJECTS:
        raise InputError(f"Usage cannot be given by '{by[:80]}'. Give {', '.join(SUBJECTS)}.")
    return Report(fleet, request).by(by)


class Report:
    """Reads a period's sums once, to be grouped in any way."""

    def __init__(self, fleet: Fleet, request: UsageRequest) -> None:
        self._fleet, now = fleet, time.time()
        first, last = period_of(request, now)
        self._reply = UsageReply(
            since=str(date_of(first)), until=str(date_of(last)), time_zone=TIME_ZONE
        )
        # By host's id and model, and by user.
        self._by_cards: dict[tuple[str, str], _Sums] = {}
        self._by_user: dict[str, _Sums] = {}
        with fleet.database.read_snapshot() as connection:
            counted = capacity.counted_hosts(connection)
            self._hosts = {host.id: host for host in counted}
            self._wanted = wanted = Wanted(fleet, Filter(request.selection), connection, counted)
            began = int(min((host.counted_since for host in counted), default=now) // DAY)
            oldest, newest = usage_sums.stored_days(connection) or (began, began)
            # Days before the first with sums were never counted, or are no longer kept.
            if oldest > first:
                first, self._reply.counted_since = oldest, str(date_of(oldest))
            stays = capacity.stays(counted, first * DAY, (last + 1) * DAY, now)
            self._stays = list(paced(stays))
            if wanted.series is not None:
                self._stays = [s for s in self._stays if wanted.has(s.host_id, s.model)]
            # Days with no sums add nothing, and let longer blocks serve.
            end = usage_sums.start_of(last, SPANS[0]) + SPANS[0] - 1 if last >= newest else last
            blocks = list(usage_sums.blocks(first, end))
            self._take(usage_sums.by_series(connection, blocks, wanted.series))
            self._reply.total.CopyFrom(self._row(_total(self._by_cards.values())))
            if request.with_timeline and first <= last:
                self._reply.timeline.extend(self._timeline(connection, first, last))

    def by(self, subject: str) -> UsageReply:
        totals: dict[str, _Sums] = self._by_user if subject == "user" else {}
        if subject != "user":
            for (host_id, model), sums in paced(self._by_cards.items()):
                for name in self._names(subject, self._hosts[host_id], model):
                    add_to(totals, name, sums)
        retired = {host.label for host in self._hosts.values() if host.retired_at}
        reply = UsageReply(by=subject)
        reply.MergeFrom(self._reply)
        for name in sorted(totals, key=lambda n: (-totals[n][0] - totals[n][1], natural_key(n))):
            row = self._row(totals[name], is_of_a_user=subject == "user")
            setattr(row, subject, name)
            row.retired = subject == "host" and name in retired
            reply.usage.append(row)
        return reply

    def _names(self, subject: str, host: Host, model: str) -> Sequence[str]:
        if subject != "group":
            return [host.label if subject == "host" else short_model(model)]
        groups, asked = self._fleet.groups.of(host.name, host.label), self._wanted.groups
        return [group for group in groups if not asked or group in asked] or [NO_GROUP]

    def _take(self, rows: Iterable[Any]) -> None:
        simulated = {host.id for host in self._hosts.values() if host.simulated}
        shown = cache(self._wanted.shown)
        by_cards, by_user = defaultdict[Any, list[Any]](list), defaultdict[str, list[Any]](list)
        for host_id, model, user, busy, held, free, joules, unmetered in paced(
            rows, "Read {} sums"
        ):
            sums = busy, held, free, joules, unmetered, 0, host_id in simulated
            by_cards[host_id, model].append(sums)
            if user:
                by_user[shown(user)].append(sums)
        self._by_cards = {key: _total(parts) for key, parts in paced(by_cards.items())}
        self._by_user = {user: _total(parts) for user, parts in by_user.items()}
        if self._wanted.users:
            return
        present = defaultdict[tuple[str, str], float](float)
        for since, until, host_id, model in self._stays:
            present[host_id, model] += until - since
        for key, seconds in present.items():
            row = self._by_cards.setdefault(key, [*_NOTHING[:-1], key[0] in simulated])
            row[-2] = _unobserved(seconds, row)

    def _timeline(self, connection: Connection, first: int, last: int) -> Iterable[UsageRow]:
        step = 1 if last - first < MAX_DAILY_DAYS else WEEK
        starts = sorted({max(usage_sums.start_of(d, step), first) for d in range(first, last + 1)})
        blocks = list(usage_sums.blocks(first, last, (step, 1)))
        totals = {index: list(_NOTHING) for index in range(len(starts))}
        for day, *sums in usage_sums.by_block(connection, blocks, self._wanted.series):
            add_to(totals, bisect_right(starts, day) - 1, [*sums, 0, 0])
        present = capacity.seconds_between([day * DAY for day in (*starts, last + 1)], self._stays)
        for day, sums, seconds in zip(starts, totals.values(), present, strict=True):
            row = self._row([*sums[:-2], _unobserved(seconds, sums), self._reply.total.simulated])
            row.date = str(date_of(day))
            yield row

    def _row(self, sums: Sequence[float], *, is_of_a_user: bool = False) -> UsageRow:
        busy, held, free, joules, unmetered, unobserved, simulated = sums
        row = UsageRow(
            gpu_hours=_hours(busy + held),
            busy_hours=_hours(busy),
            held_hours=_hours(held),
            energy_kwh=_hours(joules / 1000),
            unmetered_hours=_hours(unmetered),
            simulated=bool(simulated),
        )
        if not (is_of_a_user or self._wanted.users):
            row.free_hours, row.unobserved_hours = _hours(free), _hours(unobserved)
        return row


def _total(rows: Iterable[_Sums]) -> _Sums:
    return list(map(sum, zip(_NOTHING, *rows, strict=True)))


def _unobserved(seconds: float, sums: Sequence[float]) -> float:
    return max(seconds - sum(sums[:3]), 0)


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 6)
