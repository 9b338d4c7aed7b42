"""How two Snapshots differ, in the terms that a person would use."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from gpufleet_compat.addon import addon_of
from gpufleet_compat.diff.containers import image_facts, runtime_facts
from gpufleet_compat.diff.distributions import breaks_more, broken_addons, distribution_facts
from gpufleet_compat.diff.hardware import hardware_changes
from gpufleet_compat.diff.older_agents import (
    as_older_agent_saw,
    reads_containers,
    without_containers,
)
from gpufleet_compat.host_gpu import id_of, name_of, present_gpus
from gpufleet_compat.judge.snapshot import judge, judge_gpus
from gpufleet_compat.loader.windows import dll_path_of
from gpufleet_compat.model import launches
from gpufleet_compat.model.status import FAILING
from gpufleet_compat.rules.modules import removed_module
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Driver, Environment, NextBoot, Probe, Snapshot, Transaction
from gpufleet_proto.images import every_environment, image_in, place_of
from gpufleet_proto.verdicts_pb2 import Change, Verdict

_DRIVER_STATES = {
    Driver.ANSWERED: "running",
    Driver.LIBRARY_NOT_FOUND: "not installed",
    Driver.DRIVER_NOT_LOADED: "not loaded",
    Driver.VERSION_MISMATCH: "mismatched",
}
# By the name of a host's fact, the `Finding.component` that it belongs to.
_COMPONENTS = {"driver": "driver", "driver state": "driver", "cuda toolkit": "cuda"}
# Matches a version, or the name of a package, file or variable.
_NAME = re.compile(r"\w(?:[\w.+-]*\w)?")
_MAX_FILES = 6
# Some agents leave environments out of a full report, and say so only in this gap.
_REPORT_IS_FULL = "a report has no room"
# These facts change only as a result of others: they are what the loader picks.
DERIVED = ("cuda", "cudnn")
NEXT_BOOT_FACTS = ("next boot kernel", "next boot module")

# (environment, framework, GPU id).
VerdictKey = tuple[str, ...]


@dataclass(frozen=True)
class JudgedSnapshot:
    snapshot: Snapshot

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return judge(at_rest(self.snapshot))

    @cached_property
    def environments(self) -> dict[str, Environment]:
        return {place_of(one): one for one in every_environment(self.snapshot)}

    @cached_property
    def gpu_verdicts(self) -> list[Verdict]:
        """A verdict on each GPU and its driver alone. `verdicts` does not always include these."""
        return judge_gpus(self.snapshot)

    @cached_property
    def by_key(self) -> dict[VerdictKey, Verdict]:
        """Every environment's verdicts, then every GPU's."""
        on_environments = (verdict for verdict in self.verdicts if verdict.environment)
        return {key_of(verdict): verdict for verdict in (*on_environments, *self.gpu_verdicts)}

    @cached_property
    def by_environment(self) -> dict[str, dict[str, list[Verdict]]]:
        """The verdicts by path, and then by framework."""
        grouped: dict[str, dict[str, list[Verdict]]] = {}
        for (path, framework, _), verdict in self.by_key.items():
            grouped.setdefault(path, {}).setdefault(framework, []).append(verdict)
        return grouped

    def successors(self, key: VerdictKey) -> list[Verdict]:
        """Return the verdicts for another Snapshot's key: on its GPU, or else on the others."""
        environment, framework, gpu_id = key
        if same_key := self.by_key.get(key):
            return [same_key]
        frameworks = self.by_environment.get(environment) or self._in_same_image(environment)
        # An environment that cannot be read or started has one verdict in place of all.
        in_place = [verdict for verdict in frameworks.get("", []) if verdict.status != "cpu-only"]
        same = frameworks.get(framework) or in_place
        return [verdict for verdict in same if verdict.gpu_id == gpu_id] or same

    def _in_same_image(self, place: str) -> dict[str, list[Verdict]]:
        """Return its image's verdicts. A tag that is pulled anew may keep its Python elsewhere."""
        frameworks: dict[str, list[Verdict]] = {}
        if image := image_in(place):
            for other, verdicts in self.by_environment.items():
                frameworks |= verdicts if image_in(other) == image else {}
        return frameworks

    def is_gone(self, key: VerdictKey) -> bool:
        """Return True if the framework or its environment was removed, and not merely unread."""
        return not self.successors(key) and self.was_read(key[0])

    def was_read(self, path: str) -> bool:
        """Return True if all that is installed at this path is known, even if that is nothing."""
        if environment := self.environments.get(path):
            probes = [environment.probe, *(site.probe for site in environment.sites)]
            return all(probe.state != Probe.UNREADABLE for probe in probes)
        if image_in(path) and not self.snapshot.reads_images:
            return False
        return self._lists_every_environment

    @cached_property
    def _lists_every_environment(self) -> bool:
        is_full = any(gap.reason.startswith(_REPORT_IS_FULL) for gap in self.snapshot.not_scanned)
        return self.snapshot.environments_probe.state == Probe.READ and not is_full

    def lacks_gpu(self, earlier: "JudgedSnapshot", gpu_id: str) -> bool:
        """Return True if a GPU has gone, and was neither moved to another slot nor replaced."""
        then, now = present_gpus(earlier.snapshot), present_gpus(self.snapshot)
        if len(now) >= len(then) or self.snapshot.gpus_probe.state == Probe.UNREADABLE:
            return False
        uuids = {gpu.uuid for gpu in now if gpu.uuid}
        slots = {id_of(gpu) for gpu in now}
        return any(id_of(gpu) == gpu_id not in slots and gpu.uuid not in uuids for gpu in then)


def at_rest(snapshot: Snapshot) -> Snapshot:
    """Return it with no container running. How one was started is no change to the host."""
    images = (environment.image for environment in snapshot.image_environments)
    if not any(container.is_running for image in images for container in image.containers):
        return snapshot
    snapshot = deepcopy(snapshot)
    for environment in snapshot.image_environments:
        for container in environment.image.containers:
            container.is_running = False
    return snapshot


def key_of(verdict: Verdict) -> VerdictKey:
    return verdict.environment, verdict.framework, verdict.gpu_id


def comparable(judged: JudgedSnapshot, other: JudgedSnapshot) -> JudgedSnapshot:
    """Return `judged`, less the facts that the agent of `other` was too old to collect."""
    if judged.snapshot.reads_distributions and not other.snapshot.reads_distributions:
        judged = type(judged)(as_older_agent_saw(judged.snapshot, other.snapshot))
    if reads_containers(judged.snapshot) and not reads_containers(other.snapshot):
        judged = type(judged)(without_containers(judged.snapshot))
    return judged


def changed_verdicts(before: JudgedSnapshot, after: JudgedSnapshot) -> list[Verdict]:
    """Return the verdicts of `after` that have changed, each with `was` set.

    One that a newer agent merely knows better has not.
    """
    changed = _changed_verdicts(before, after)
    then, now = comparable(before, after), comparable(after, before)
    if then is before and now is after:
        return changed
    alike = _changed_verdicts(then, now)
    keys = set(map(key_of, alike))
    return [verdict for verdict in changed if key_of(verdict) in keys]


def newly_broken_distributions(before: JudgedSnapshot, after: JudgedSnapshot) -> list[Verdict]:
    """Return the broken verdicts on distributions that had none, in environments known before."""
    if after.snapshot.reads_distributions != before.snapshot.reads_distributions:
        return []

    def is_new(verdict: Verdict) -> bool:
        path, name = verdict.environment, verdict.framework
        earlier = chain.from_iterable(before.by_environment.get(path, {}).values())
        builds = (build for site in after.environments[path].sites for build in site.builds)
        return (
            path in before.environments
            and all(build.framework != name for build in builds)
            and before.was_read(path)
            and not before.successors(key_of(verdict))
            and not any(name in broken_addons(other) for other in earlier)
        )

    return [
        verdict
        for verdict in after.verdicts
        if verdict.framework and verdict.status == "broken" and is_new(verdict)
    ]


def _changed_verdicts(before: JudgedSnapshot, after: JudgedSnapshot) -> list[Verdict]:
    """A verdict on a GPU alone counts if either side shows it, so that its recovery does too."""
    shown = {key_of(verdict): verdict for verdict in after.verdicts}
    for earlier in before.verdicts:
        if not earlier.environment and (verdict := after.by_key.get(key_of(earlier))):
            shown.setdefault(key_of(verdict), verdict)
    changed = []
    for key, verdict in shown.items():
        predecessors = before.successors(key)
        if predecessors and all(differs(earlier, verdict) for earlier in predecessors):
            changed.append(with_was(verdict, predecessors[0].status))
    return changed + [with_was(new, "none") for new in newly_broken_distributions(before, after)]


def differs(earlier: Verdict, verdict: Verdict) -> bool:
    return earlier.status != verdict.status or breaks_more(earlier, verdict)


def with_was(verdict: Verdict, was: str) -> Verdict:
    copy = Verdict()
    copy.CopyFrom(verdict)
    copy.was = was
    return copy


def changes(
    before: JudgedSnapshot, after: JudgedSnapshot, only: Collection[str] | None = None
) -> list[Change]:
    """Return the host's and the environments' changes, likeliest cause of a failure first.

    `only` limits the environments to those paths.
    """
    before, after = comparable(before, after), comparable(after, before)
    selected = sorted({*before.environments, *after.environments} if only is None else only)
    diffs = host_changes(before.snapshot, after.snapshot)
    diffs += hardware_changes(before.snapshot, after.snapshot)
    for path in filter(None, selected):
        diffs += environment_changes(before, path, after, path)
    failures = _new_failures(before, after, selected) if len(diffs) > 1 else {}
    return sorted(
        diffs,
        key=lambda change: -_suspicion(change, *failures.get(change.environment, (set(), set()))),
    )


def host_changes(before: Snapshot, after: Snapshot) -> list[Change]:
    old, new = _host_facts(before), _host_facts(after)
    # What could not be read has not changed for all we know.
    if Probe.UNREADABLE in (before.driver.probe.state, after.driver.probe.state):
        new |= {name: old[name] for name in _COMPONENTS if _COMPONENTS[name] == "driver"}
    return [*_differences(old, new), *_next_boot_changes(before, after)]


def environment_changes(
    before: JudgedSnapshot, old_path: str, after: JudgedSnapshot, new_path: str
) -> list[Change]:
    old, new = before.environments.get(old_path), after.environments.get(new_path)
    removed = [removed_module(side) if side else "" for side in (old, new)]
    if name := max(removed):
        sides = zip((old, new), removed, strict=True)
        then, now = (_module_facts([name] if side and not gone else []) for side, gone in sides)
        diffs = list(_differences(then, now))
    elif old and new and Probe.UNREADABLE not in (old.probe.state, new.probe.state):
        facts = ({}, {}) if old == new else _facts_of_both(old, new)
        folders = old_path, new_path
        diffs = list(_differences(*facts, folders))
        if not diffs and old != new and launches.only_jobs_expired(old, new):
            diffs.append(Change(what="past job's variables", before="remembered", after="expired"))
        verdicts = _by_framework(before, old_path), _by_framework(after, new_path)
        diffs += _loaded_differences(*verdicts, folders, bool(diffs))
    else:
        diffs = list(_differences({"environment": _summary(old)}, {"environment": _summary(new)}))
    for change in diffs:
        change.environment = new_path
    return diffs


def change_text(change: Change) -> str:
    where = f" in {change.environment}" if change.environment else ""
    return f"{change.what}: {change.before or 'none'} -> {change.after or 'none'}{where}"


def transaction_text(transaction: Transaction) -> str:
    user = f", run by {transaction.user}" if transaction.user else ""
    return f"by {transaction.tool}{user}: {transaction.command}"


def _differences(
    old: Mapping[str, str], new: Mapping[str, str], folders: tuple[str, str] = ("", "")
) -> Iterator[Change]:
    """Yield the facts that differ, other than by the two environments' own `folders`."""
    for key in {**old, **new}:
        if new.get(key, "") not in (was := old.get(key, ""), was.replace(*folders)):
            what = key.partition("\0")[0]
            yield Change(what=what, before=old.get(key) or None, after=new.get(key) or None)


def _host_facts(snapshot: Snapshot) -> dict[str, str]:
    driver = snapshot.driver
    return {
        "driver": driver.library_version,
        "kernel module": driver.module_version,
        "driver state": _DRIVER_STATES.get(driver.nvml, ""),
        "kernel": snapshot.host.kernel,
        "os": snapshot.host.os_version,
        "cpu": snapshot.host.cpu_model,
        **{
            f"gpu\0{id_of(gpu)}": name_of(gpu) + (" (lost)" if gpu.lost else "")
            for gpu in snapshot.gpus
        },
        **{
            f"cuda toolkit\0{toolkit.path}": f"{toolkit.version} at {toolkit.path}".strip()
            for toolkit in snapshot.system.toolkits
        },
        **runtime_facts(snapshot.container_runtime),
    }


def _next_boot_changes(before: Snapshot, after: Snapshot) -> Iterator[Change]:
    old, new = before.next_boot, after.next_boot
    if not old.probe.state == new.probe.state == Probe.READ:
        return
    kernel, module = NEXT_BOOT_FACTS
    yield from _differences({kernel: old.kernel}, {kernel: new.kernel})
    was_read = {old.module_probe.state, new.module_probe.state} <= {Probe.READ, Probe.ABSENT}
    modules = _next_module(old), _next_module(new)
    # An upgrade of the driver that replaces its module on disk is one change, not two.
    if was_read and modules != (before.driver.library_version, after.driver.library_version):
        yield from _differences({module: modules[0]}, {module: modules[1]})


def _next_module(boot: NextBoot) -> str:
    if boot.module_probe.state == Probe.ABSENT:
        return ""
    unsigned = boot.HasField("module_is_signed") and not boot.module_is_signed
    note = " (unsigned)" if unsigned and boot.signatures_are_enforced else ""
    return f"{boot.module_version or 'installed'}{note}"


def _new_failures(
    before: JudgedSnapshot, after: JudgedSnapshot, selected: Iterable[str]
) -> dict[str, tuple[set[str], set[str]]]:
    """Return, by path ("" for the host), the components and names in newly failing findings."""
    failures: dict[str, tuple[set[str], set[str]]] = {}
    for path in {"", *selected}:
        for verdict in chain.from_iterable(after.by_environment.get(path, {}).values()):
            earlier = before.successors(key_of(verdict))
            has_own_verdict = any(finding.distribution for finding in verdict.findings)
            is_new = differs(earlier[0], verdict) if earlier else has_own_verdict
            if verdict.status in FAILING and is_new:
                known = broken_addons(earlier[0]) - {""} if earlier else set()
                worst = min(verdict.findings, key=lambda found: addon_of(found, verdict) in known)
                named = _NAME.findall(" ".join([worst.summary, *worst.evidence]).lower())
                for scope in (path, ""):
                    components, names = failures.setdefault(scope, (set(), set()))
                    components.add(worst.component)
                    names.update(named)
    return failures


def _suspicion(change: Change, components: set[str], names: set[str]) -> int:
    """Score how strongly the newly failing findings point at this change."""
    if not components or change.what in NEXT_BOOT_FACTS:
        return 0
    what = change.what.lower()
    # A package, file or variable shows its component in its name, as nvidia-cudnn-cu12 does.
    is_the_subject = not components.isdisjoint(re.findall("[a-z]+", _COMPONENTS.get(what, what)))
    if what in DERIVED:
        return 1 + is_the_subject
    # A module's variables change only because it does.
    if what.startswith("module "):
        return 3 + 2 * is_the_subject
    return 1 + 2 * is_the_subject + (what in names or change.after.lower() in names)


def _summary(environment: Environment | None) -> str:
    if not environment:
        return ""
    if environment.probe.state == Probe.UNREADABLE:
        return "unreadable"
    builds = (build for site in environment.sites for build in site.builds)
    listed = ", ".join(f"{build.framework} {build.version}" for build in builds)
    return listed or ("no framework" if any(s.distributions for s in environment.sites) else "")


def _facts_of_both(old: Environment, new: Environment) -> tuple[dict[str, str], dict[str, str]]:
    before, after = distribution_facts(old, new)
    then, now = _with(_environment_facts(old), before), _with(_environment_facts(new), after)
    # An older agent did not follow modules, which is not the same as loading none.
    if old.HasField("modules") and new.HasField("modules"):
        return _module_facts(old.modules.loaded) | then, _module_facts(new.modules.loaded) | now
    return then, now


def _module_facts(loaded: Iterable[str]) -> dict[str, str]:
    return {f"module {name.rpartition('/')[0] or name}": name for name in loaded}


def _with(facts: dict[str, str], more: dict[str, str]) -> dict[str, str]:
    return facts | {name: value for name, value in more.items() if name not in facts}


def _environment_facts(environment: Environment) -> dict[str, str]:
    launch = launches.activated(environment)
    sites = launches.Imports(environment, launch).sites
    packages = [
        *environment.conda_packages,
        *(p for site in reversed(sites) for p in site.packages),
    ]
    return {
        "python": environment.python_version,
        **{package.name: package.version for package in packages},
        **{name: value or "''" for name, value in launch.variables.items() if name != "PATH"},
        "PATH": _cuda_on_path(environment, launch),
        **image_facts(environment.image),
    }


def _cuda_on_path(environment: Environment, launch: launches.Launch) -> str:
    """Return the CUDA and cuDNN entries of a Windows PATH. Its others change all the time."""
    if launches.os_of(environment) != "windows":
        return ""
    entries = dll_path_of(launch.variables.get("PATH", ""))
    others = (entry for entry in entries if not paths.is_under(entry, environment.path))
    return ";".join(entry for entry in others if re.search("cuda|cudnn", entry, re.I))


def _by_framework(judged: JudgedSnapshot, path: str) -> dict[str, Verdict]:
    return {name: verdicts[-1] for name, verdicts in judged.by_environment.get(path, {}).items()}


def _loaded_differences(
    before: Mapping[str, Verdict],
    after: Mapping[str, Verdict],
    folders: tuple[str, str],
    is_explained: bool,
) -> list[Change]:
    """Return changes in what the loader picks, as a file can change with no package changing."""
    by_name: dict[str, Change] = {}
    for framework in sorted(before.keys() & after.keys()):
        old, new = before[framework], after[framework]
        versions = [{"cuda": v.cuda_version, "cudnn": v.cudnn_version} for v in (old, new)]
        by_name |= {change.what: change for change in _differences(versions[0], versions[1])}
        if not is_explained:
            files = _differences(dict(sorted(old.libraries.items())), new.libraries, folders)
            by_name |= {change.what: change for change in list(files)[:_MAX_FILES]}
    return list(by_name.values())
