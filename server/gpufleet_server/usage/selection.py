"""The hosts, models and users that a Selection chooses among what was counted."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from gpufleet_common.usage_meter import UNKNOWN_USER
from gpufleet_compat.host_gpu import short_model
from gpufleet_proto.errors import InputError
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.filters import Filter, is_model
from gpufleet_server.fleet.suggestions import unknown_name
from gpufleet_server.security.pseudonyms import is_shown_name
from gpufleet_server.settings import name_matches
from gpufleet_server.store.usage_tables import usage_series
from gpufleet_server.usage.capacity import Host


class Wanted:
    """A Selection, applied to what was counted: retired hosts and past users too."""

    def __init__(
        self, fleet: Fleet, wanted: Filter, connection: Connection, counted: Sequence[Host]
    ) -> None:
        selection, self._privacy = wanted.selection, fleet.privacy
        if selection.statuses or selection.versions or selection.presences:
            raise InputError("Usage can be narrowed only by user, host, group and GPU model.")
        fleet.groups.require(selection.groups)
        self.groups = {*selection.groups}
        hosts = counted
        if selection.hosts:
            hosts = [host for name in selection.hosts for host in _named(counted, name)]
        if self.groups:
            hosts = [
                h for h in hosts if not self.groups.isdisjoint(fleet.groups.of(h.name, h.label))
            ]
        self._host_ids = {host.id for host in hosts}
        models = {model for host in counted for _, model, *_ in host.cards}
        self._models = {model for typed in selection.gpus for model in _models(models, typed)}
        self.users: set[str] = set()
        # The ids of the series to read, or None for all.
        self.series: list[int] | None = None
        if selection.ListFields():
            series = connection.execute(select(usage_series)).all()
            users = {row.user_name for row in series}
            self.users = {user for name in selection.owners for user in self._users(users, name)}
            self.series = [
                series_id
                for series_id, host_id, model, user in series
                if self.has(host_id, model) and (not self.users or user in self.users)
            ]

    def has(self, host_id: str, model: str) -> bool:
        return host_id in self._host_ids and (not self._models or model in self._models)

    def shown(self, user: str) -> str:
        return user if user == UNKNOWN_USER else self._privacy.alias(user)

    def _users(self, users: set[str], name: str) -> list[str]:
        typed = name.strip().casefold()
        # The same refusal for every name, so that it confirms no guess.
        if self._privacy.hides and typed != UNKNOWN_USER and not is_shown_name(typed):
            raise InputError(
                "This server hides user names. Give the alias that `gpufleet usage` shows."
            )
        shown = {user: self.shown(user) for user in users if user}
        found = [user for user, text in shown.items() if text == name]
        if found := found or [user for user, text in shown.items() if text.casefold() == typed]:
            return found
        raise unknown_name("user of a GPU", name, shown.values(), "usage")


def _named(hosts: Sequence[Host], name: str) -> list[Host]:
    found = [host for host in hosts if name in (host.label, host.id)]
    if found := found or [host for host in hosts if name_matches(host.label, [name.strip()])]:
        return found
    raise unknown_name("host", name, (host.label for host in hosts), "usage --by host")


def _models(models: set[str], typed: str) -> list[str]:
    if found := [model for model in models if is_model(model, typed)]:
        return found
    raise unknown_name("GPU in the fleet", typed, map(short_model, models), "usage --by model")
