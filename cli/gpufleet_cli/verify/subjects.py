"""What `verify` runs in an environment, and which findings each run can bear out."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gpufleet_compat.addon import Addon, addons_of
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.loader.glibc import LibraryIndex
from gpufleet_compat.model import launches
from gpufleet_compat.model.status import rank
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

# Folders that careless wheels install beside their package.
_NOT_ITS_PACKAGE = re.compile(r"_.*|tests?|docs?|examples?|scripts|benchmarks?|tools|nvidia")


@dataclass(frozen=True)
class Subject:
    """A framework, or a distribution in its verdict or in one of its own."""

    # One for each GPU.
    verdicts: Sequence[Verdict]
    version: str
    # What to import, ending with the subject itself.
    modules: Sequence[str]
    distribution: str | None = None
    # The add-ons in those verdicts that have runs of their own.
    others: frozenset[str] = frozenset()

    def statuses(self, counts: Callable[[Finding], bool] = lambda _: True) -> list[str]:
        """Return its status on each GPU by findings that count, less those on other add-ons."""
        own = (
            [f.status for f in verdict.findings if f.distribution not in self.others and counts(f)]
            for verdict in self.verdicts
        )
        return [min(statuses, key=rank, default="ok") for statuses in own]


def subjects_of(
    snapshot: Snapshot, environment: Environment, verdicts: Sequence[Verdict]
) -> Iterator[Subject]:
    """Yield each framework and then its add-ons, and each distribution that is judged alone."""
    files, launch = LibraryIndex(snapshot.system, environment), launches.activated(environment)
    addons = addons_of(environment, launch, files, launches.os_of(environment), {})
    installed = {build.framework for build in launches.Imports(environment, launch).builds()}
    for name in dict.fromkeys(verdict.framework for verdict in verdicts if verdict.framework):
        per_gpu = [verdict for verdict in verdicts if verdict.framework == name]
        members = [a for a in addons if _is_worth_running(a, per_gpu) and _module_of(a)]
        first: list[str] = []
        if name in installed and name in FRAMEWORKS:
            package = FRAMEWORKS[name].package
            members = [a for a in members if not re.fullmatch(package.distributions, a.name)]
            first = [*installed.intersection([package.used_after]), name]
        names = frozenset(addon.name for addon in members)
        if first:
            yield Subject(per_gpu, per_gpu[0].version, first, others=names)
        for addon in members:
            others = names - {addon.name, *addon.distribution.imports}
            modules = [*first, _module_of(addon)]
            yield Subject(per_gpu, addon.package.version, modules, addon.name, others)


def _is_worth_running(addon: Addon, per_gpu: Sequence[Verdict]) -> bool:
    """Return whether these verdicts cover it, and it uses a GPU or a framework, or has a fault."""
    verdict = per_gpu[0]
    if addon.name == verdict.framework:
        return True
    if any(found.distribution == addon.name for each in per_gpu for found in each.findings):
        return True
    is_covered = any(line.startswith(f"{addon.title}:") for line in verdict.checked)
    return is_covered and bool(addon.distribution.frameworks or addon.uses_cuda)


def _module_of(addon: Addon) -> str:
    """Return the name by which a distribution is imported, or "" if it has none."""
    names = [
        name
        for name in addon.distribution.import_names
        if re.fullmatch(r"[A-Za-z]\w*", name) and not _NOT_ITS_PACKAGE.fullmatch(name)
    ]
    own = addon.name.replace("-", "_")
    return min(names, key=lambda n: (n.lower() != own, n.lower() not in own, len(n)), default="")
