"""The version ranges of a filter, such as "torch>=2.4,<2.7" or "driver==535 or 550"."""

import re
from collections.abc import Callable, Sequence

from gpufleet_compat.described.description import version_of
from gpufleet_compat.frameworks import ALIASES, FRAMEWORKS
from gpufleet_compat.model.versions import dotted, is_older, prefix_matches, release_tuple
from gpufleet_proto.errors import InputError

MAX_BOUNDS = 100

_SUBJECTS = ("driver", "capability", "cuda", "cudnn", *FRAMEWORKS)
_OTHER_NAMES = {**ALIASES, "compute-capability": "capability"}
# A partial version stands for all that begin with it, so 550.120 is <=550 and not >550.
_OPERATORS: dict[str, Callable[[str, str], bool]] = {
    "==": prefix_matches,
    "=": prefix_matches,
    "": prefix_matches,
    "!=": lambda version, bound: not prefix_matches(version, bound),
    "<": is_older,
    ">=": lambda version, bound: not is_older(version, bound),
    ">": lambda version, bound: is_older(bound, version),
    "<=": lambda version, bound: not is_older(bound, version),
}
_BOUND = re.compile(r"([<>=!]?=|[<>]|)([0-9]{1,12}(?:\.[0-9]{1,12}){0,7})(?:\.[*x])?")

# Operators with their versions, all of which must hold.
_Range = list[tuple[str, str]]


class VersionRanges:
    """Version ranges that must all hold. Within one text, `or` separates alternatives.

    Raises InputError for a text that is no range, and for ranges that no version can meet.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        if sum(len(re.findall(r",|\sor\s", text.lower())) + 1 for text in texts) > MAX_BOUNDS:
            raise InputError(f"Give at most {MAX_BOUNDS} versions in ranges.")
        parsed = [_parse(text) for text in texts]
        self.subjects = frozenset(subject for by_subject in parsed for subject in by_subject)
        # An install is of one framework, so it may take several installs to meet these.
        self.on_frameworks = [text for text in parsed if text.keys() <= FRAMEWORKS.keys()]
        # By subject: the alternatives of each text that is on that subject alone.
        self._clauses: dict[str, list[list[_Range]]] = {}
        for by_subject in parsed:
            if len(by_subject) == 1:
                ((subject, alternatives),) = by_subject.items()
                self._clauses.setdefault(subject, []).append(alternatives)
        for subject in self._clauses:
            if not self._can_be_met(subject):
                raise InputError(
                    f"No {subject} version is in all of those ranges at once. For one or the "
                    "other, join them with 'or', as in 'driver==535 or 550' or "
                    "'driver<470 or >=550'."
                )

    def allows(self, subject: str, version: str) -> bool:
        """Return True if the version meets every range on the subject. An unknown one fails."""
        return all(
            any(_is_in(version, bounds) for bounds in alternatives)
            for alternatives in self._clauses.get(subject, ())
        )

    def met_by(self, framework: str, version: str) -> set[int]:
        """Return the indexes of the texts in `on_frameworks` that this install meets."""
        return {
            index
            for index, by_framework in enumerate(self.on_frameworks)
            if any(_is_in(version, bounds) for bounds in by_framework.get(framework, ()))
            if self.allows(framework, version)
        }

    def _can_be_met(self, subject: str) -> bool:
        # The lowest version that meets every range is 0, a bound, or the next after a bound.
        ranges = [bounds for alternatives in self._clauses[subject] for bounds in alternatives]
        edges = {(0,), *(release_tuple(version) for bounds in ranges for _, version in bounds)}
        edges |= {(*edge[:-1], edge[-1] + 1) for edge in edges}
        length = max(map(len, edges))
        padded = (edge + (0,) * (length - len(edge)) for edge in edges)
        return any(self.allows(subject, dotted(version)) for version in padded)


def _is_in(version: str, bounds: _Range) -> bool:
    return all(release_tuple(version) and _OPERATORS[op](version, bound) for op, bound in bounds)


def _version(subject: str, typed: str) -> str:
    """Read a bound as `check` does, for which capability 89 is 8.9 and cuDNN 8907 is 8.9.7."""
    # 0 and 1 lie below every release, as in "driver>0".
    if subject in FRAMEWORKS or release_tuple(typed)[0] < 2:
        return typed
    version = version_of("compute_capability" if subject == "capability" else subject, typed)
    # `check` takes capability 8 for 8.0, but here it stands for every 8.x.
    return typed if prefix_matches(version, typed) else version


def _parse(text: str) -> dict[str, list[_Range]]:
    """Return the alternatives by subject. One that names no subject inherits the previous one."""
    ranges: dict[str, list[_Range]] = {}
    subject = ""
    for alternative in re.split(r"\sor\s", text.lower()):
        compact = re.sub(r"\s", "", alternative)
        rest = re.sub(r"^[a-z_-]+", "", compact)
        name = compact.removesuffix(rest).replace("_", "-")
        subject = _OTHER_NAMES.get(name, name) or subject
        bounds = [_BOUND.fullmatch(part) for part in rest.split(",")] if rest else []
        if not compact or subject not in _SUBJECTS or not all(bounds):
            raise InputError(
                f"'{text}' is not a version range. Write it like 'driver<550', 'torch>=2.4,<2.7' "
                f"or 'driver==535 or 550', for one of {', '.join(_SUBJECTS)}."
            )
        ranges.setdefault(subject, []).append(
            [(bound[1], _version(subject, bound[2])) for bound in bounds if bound]
        )
    if len(ranges) > 1 and not ranges.keys() <= FRAMEWORKS.keys():
        raise InputError(
            f"In '{text}', 'or' joins ranges of {' and '.join(ranges)}. It can join those of one "
            "thing, or of frameworks. Ask for each by itself."
        )
    return ranges
