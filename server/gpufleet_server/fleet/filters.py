"""The parser and filter for a Selection, shared by the commands and the page."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal

from gpufleet_compat.host_gpu import short_model
from gpufleet_compat.model.status import WORST_FIRST
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.fleet.host import HostView, ShownEnvironment
from gpufleet_server.fleet.suggestions import unknown_name
from gpufleet_server.fleet.version_ranges import VersionRanges
from gpufleet_server.verdict_cache.summaries import VerdictSummary

MAX_TERMS = 1000
PRESENCES = ("online", "silent", "off")

# The parts of a Selection that choose among a host's environments. `Fleet.select` applies the rest.
EnvironmentPart = Literal["owners", "statuses", "software"]


class Filter:
    """A parsed Selection. Raises InputError if it is invalid."""

    def __init__(self, selection: Selection) -> None:
        if sum(len(terms) for _, terms in selection.ListFields()) > MAX_TERMS:
            raise InputError(f"Give at most {MAX_TERMS:,} names and filters. Use patterns.")
        # A form sends its empty fields too, so a blank is no filter, from the page or a command.
        given = {
            field.name: [term for term in terms if term.strip(" ")]
            for field, terms in selection.ListFields()
        }
        self.selection = selection = Selection(**given)
        # `Fleet.select` replaces these with the names as the fleet spells them.
        self.owners = {*selection.owners}
        self._groups = {*selection.groups}
        self.statuses = {status.strip().lower() for status in selection.statuses}
        for status in self.statuses - {*WORST_FIRST}:
            hint = (
                f"Filter by the presence {status}."
                if status in PRESENCES
                else f"Give {', '.join(WORST_FIRST)}."
            )
            raise InputError(f"There is no status '{status}'. {hint}")
        self.presences = {presence.strip().lower() for presence in selection.presences}
        for presence in self.presences - {*PRESENCES}:
            raise InputError(f"There is no presence '{presence}'. Give {', '.join(PRESENCES)}.")
        ranges = VersionRanges(selection.versions)
        self._subjects = ranges.subjects
        self._framework_ranges = len(ranges.on_frameworks)
        self.narrows_software = bool(ranges.subjects - {"driver", "capability"})
        self.narrows_environments = bool(self.owners) or self.narrows_software
        # Cached, because a fleet repeats a few distinct values many times.
        self._within, self.gpu = cache(ranges.allows), cache(self._is_wanted_gpu)
        self._met_by = cache(ranges.met_by)

    def refusing(self, query: str, *parts: EnvironmentPart) -> "Filter":
        """Return this filter, or raise InputError if it has a part that `query` cannot apply."""
        given = {
            "owners": self.owners and "an owner",
            "statuses": self.statuses and "a status",
            "software": self.narrows_software and "a version of CUDA, cuDNN or a framework",
        }
        for description in filter(None, (given[part] for part in parts)):
            raise InputError(f"{query} cannot be narrowed by {description}. Leave that filter out.")
        return self

    def require_gpus(self, hosts: Sequence[HostView]) -> None:
        """Raise InputError for a model that no host has."""
        names = {name for host in hosts for name in host.gpu_names} if self.selection.gpus else ()
        for typed in self.selection.gpus:
            if not any(is_model(name, typed) for name in names):
                raise unknown_name("GPU in the fleet", typed, map(short_model, names), "hosts")

    def hosts(self, hosts: Iterable[HostView]) -> list[HostView]:
        if self._groups:
            hosts = (host for host in hosts if not self._groups.isdisjoint(host.groups))
        if "driver" in self._subjects:
            hosts = (host for host in hosts if self._within("driver", host.driver_version))
        if self.selection.gpus or "capability" in self._subjects:
            hosts = (
                host for host in hosts if any(self.gpu(c.name, c.capability) for c in host.cards)
            )
        return list(hosts)

    def owner(self, name: str) -> bool:
        return not self.owners or name in self.owners

    def owned(self, host: HostView) -> list[ShownEnvironment]:
        if not self.owners:
            return host.environments
        return [shown for shown in host.environments if shown.owner in self.owners]

    def status(self, status: str) -> bool:
        return not self.statuses or status in self.statuses

    def any_status(self, statuses: Collection[str]) -> bool:
        return not self.statuses or not self.statuses.isdisjoint(statuses)

    def software(self, verdict: Verdict | VerdictSummary) -> bool:
        """Return True if a verdict is on one of the wanted frameworks, CUDA and cuDNN."""
        return not self.narrows_software or (
            (not self._framework_ranges or bool(self._met_by(verdict.framework, verdict.version)))
            and self._within("cuda", verdict.cuda_version)
            and self._within("cudnn", verdict.cudnn_version)
        )

    def every_framework(self, verdicts: Iterable[Verdict | VerdictSummary]) -> bool:
        """Return True if each range of frameworks is met by at least one of these verdicts."""
        if self._framework_ranges < 2:
            return True
        met = (self._met_by(verdict.framework, verdict.version) for verdict in verdicts)
        return len(set().union(*met)) == self._framework_ranges

    def stack(self, verdict: Verdict | VerdictSummary) -> bool:
        """Return True if a verdict is on the wanted software and GPU, whatever its status."""
        return self.software(verdict) and self.gpu(verdict.gpu, verdict.compute_capability)

    def _is_wanted_gpu(self, name: str, capability: str) -> bool:
        models = self.selection.gpus
        is_named = not models or any(is_model(name, typed) for typed in models)
        return is_named and self._within("capability", capability)


def is_model(name: str, typed: str) -> bool:
    """Return True if `typed` is part of the name, a pattern or, after "=", the whole model."""
    model, pattern = _compact(name), _compact(typed)
    is_whole = _unbranded(model) == _unbranded(pattern.removeprefix("="))
    if is_whole or pattern.startswith("=") or not name:
        return is_whole
    return fnmatchcase(f"nvidia{model.removeprefix('nvidia')}", f"*{pattern}*")


def _compact(model: str) -> str:
    return re.sub(r"[\s_-]", "", model.lower())


def _unbranded(model: str) -> str:
    return model.removeprefix("nvidia").removeprefix("geforce")
