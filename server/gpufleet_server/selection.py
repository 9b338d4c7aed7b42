"""What a Selection lets through."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import Protocol

from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.versions import agree, numbers, older
from gpufleet_compat.vocabulary import WORST_FIRST
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_server.member import EnvironmentRow, Member

MAX_TERMS = 1000
PRESENCES = ("online", "silent", "off")

_SUBJECTS = ("driver", "capability", "cuda", "cudnn", *FRAMEWORKS)
_OTHER_NAMES = {"pytorch": "torch", "tf": "tensorflow", "compute-capability": "capability"}
# A partial version stands for all that begin with it, so 550.120 is <=550 and not >550.
_OPERATORS: dict[str, Callable[[str, str], bool]] = {
    "==": agree,
    "=": agree,
    "": agree,
    "!=": lambda version, bound: not agree(version, bound),
    "<": older,
    ">=": lambda version, bound: not older(version, bound),
    ">": lambda version, bound: older(bound, version),
    "<=": lambda version, bound: not older(bound, version),
}


class Software(Protocol):
    @property
    def framework(self) -> str: ...
    @property
    def version(self) -> str: ...
    @property
    def cuda_version(self) -> str: ...
    @property
    def cudnn_version(self) -> str: ...
    @property
    def status(self) -> str: ...


class Filter:
    """Raises InputError for a Selection that makes no sense."""

    def __init__(self, selection: Selection) -> None:
        if sum(len(terms) for _, terms in selection.ListFields()) > MAX_TERMS:
            raise InputError(f"Give at most {MAX_TERMS:,} names and filters. Use patterns.")
        self.selection = selection
        self.owners, self._groups = {*selection.owners}, {*selection.groups}
        self.statuses = {status.lower() for status in selection.statuses}
        for status in self.statuses - {*WORST_FIRST}:
            hint = (
                f"Use --presence {status}."
                if status in PRESENCES
                else f"Give {', '.join(WORST_FIRST)}."
            )
            raise InputError(f"There is no status '{status}'. {hint}")
        self.presences = {presence.lower() for presence in selection.presences}
        for presence in self.presences - {*PRESENCES}:
            raise InputError(f"There is no presence '{presence}'. Give {', '.join(PRESENCES)}.")
        self._models = [f"*{_squeezed(model)}*" for model in selection.gpus]
        self._bounds: dict[str, list[tuple[str, str]]] = {}
        for text in selection.versions:
            subject, bounds = _parsed(text)
            self._bounds.setdefault(subject, []).extend(bounds)
        self._frameworks = self._bounds.keys() & FRAMEWORKS.keys()
        self.narrows_software = bool(self._bounds.keys() - {"driver", "capability"})
        # A fleet has few distinct values, and many times each.
        self._within, self.gpu = cache(self._is_within), cache(self._is_wanted_gpu)

    def hosts(self, members: Iterable[Member]) -> list[Member]:
        if self._groups:
            members = (one for one in members if not self._groups.isdisjoint(one.groups))
        if "driver" in self._bounds:
            members = (one for one in members if self._within("driver", one.driver_version))
        if self._models or "capability" in self._bounds:
            members = (
                one for one in members if any(self.gpu(c.name, c.capability) for c in one.cards)
            )
        return list(members)

    def owner(self, name: str) -> bool:
        return not self.owners or name in self.owners

    def status(self, status: str) -> bool:
        return not self.statuses or status in self.statuses

    def software(self, one: Software) -> bool:
        """Ranges of two frameworks let either through, as one row has only one."""
        return not self.narrows_software or (
            (not self._frameworks or one.framework in self._frameworks)
            and self._within(one.framework, one.version)
            and self._within("cuda", one.cuda_version)
            and self._within("cudnn", one.cudnn_version)
        )

    def environment(self, one: EnvironmentRow) -> bool:
        return self.owner(one.owner) and self.status(one.status) and self.software(one)

    def _is_wanted_gpu(self, name: str, capability: str) -> bool:
        is_named = any(fnmatchcase(_squeezed(name), model) for model in self._models)
        return (is_named or not self._models) and self._within("capability", capability)

    def _is_within(self, subject: str, version: str) -> bool:
        """A version that is not known is in no range."""
        return all(
            numbers(version) and _OPERATORS[operator](version, bound)
            for operator, bound in self._bounds.get(subject, ())
        )


def _squeezed(model: str) -> str:
    return re.sub(r"[\s_-]", "", model.lower())


def _parsed(text: str) -> tuple[str, list[tuple[str, str]]]:
    match = re.fullmatch(r"([a-z_-]+)(.*)", re.sub(r"\s", "", text.lower()))
    subject, rest = match.groups() if match else ("", "")
    subject = _OTHER_NAMES.get(subject.replace("_", "-"), subject)
    parts = rest.split(",") if rest else []
    bounds = [re.fullmatch(r"([<>=!]?=|[<>]|)([0-9]+(?:\.[0-9]+)*)(?:\.[*x])?", p) for p in parts]
    if subject not in _SUBJECTS or not all(bounds):
        raise InputError(
            f"'{text}' is not a version range. Write it like 'driver<550' or 'torch>=2.4,<2.7', "
            f"for one of {', '.join(_SUBJECTS)}."
        )
    return subject, [(bound[1], bound[2]) for bound in bounds if bound]
