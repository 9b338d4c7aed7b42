"""How two Snapshots' facts differ, in the terms that a person would use."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

from gpufleet_compat.addon import addon_of
from gpufleet_compat.diff.containers import image_facts, runtime_facts
from gpufleet_compat.diff.distributions import broken_addons, distribution_facts
from gpufleet_compat.diff.hardware import hardware_changes
from gpufleet_compat.diff.snapshots import JudgedSnapshot, comparable, differs, key_of
from gpufleet_compat.host_gpu import id_of, name_of
from gpufleet_compat.loader.windows import dll_path_of
from gpufleet_compat.model import launches
from gpufleet_compat.model.status import FAILING
from gpufleet_compat.rules.modules import removed_module
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Driver, Environment, NextBoot, Probe, Snapshot, Transaction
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
# These facts change only as a result of others: they are what the loader picks.
DERIVED = ("cuda", "cudnn")
NEXT_BOOT_FACTS = ("next boot kernel", "next boot module")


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
    drivers = before.snapshot.driver.library_version, after.snapshot.driver.library_version
    for path in filter(None, selected):
        in_it = environment_changes(before, path, after, path)
        diffs += (change for change in in_it if not _is_the_drivers_file(change, *drivers))
    failures = _new_failures(before, after, selected) if len(diffs) > 1 else {}
    return sorted(
        diffs,
        key=lambda change: -_suspicion(change, *failures.get(change.environment, (set(), set()))),
    )


def _is_the_drivers_file(change: Change, old: str, new: str) -> bool:
    """Return True for a library named after the driver's release, as libcuda.so.550.120 is."""
    stem = change.before.removesuffix(f".so.{old}")
    return stem != change.before and change.after == f"{stem}.so.{new}"


def host_changes(before: Snapshot, after: Snapshot) -> list[Change]:
    old, new = _host_facts(before), _host_facts(after)
    # What could not be read has not changed for all we know.
    if Probe.UNREADABLE in (before.driver.probe.state, after.driver.probe.state):
        new |= {name: old[name] for name in _COMPONENTS if _COMPONENTS[name] == "driver"}
    return [*_differences(old, new), *_next_boot_changes(before, after)]


def environment_changes(
    before: JudgedSnapshot, old_path: str, after: JudgedSnapshot, new_path: str
) -> list[Change]:
    folders = old_path, new_path
    verdicts = _by_framework(before, old_path), _by_framework(after, new_path)
    if old_path == new_path and before.has_same_facts(after, new_path):
        diffs = _loaded_differences(*verdicts, folders, is_explained=False)
        for change in diffs:
            change.environment = new_path
        return diffs
    old, new = before.environments.get(old_path), after.environments.get(new_path)
    removed = [removed_module(side) if side else "" for side in (old, new)]
    if name := max(removed):
        sides = zip((old, new), removed, strict=True)
        then, now = (_module_facts([name] if side and not gone else []) for side, gone in sides)
        diffs = list(_differences(then, now))
    elif old and new and Probe.UNREADABLE not in (old.probe.state, new.probe.state):
        facts = ({}, {}) if old == new else _facts_of_both(old, new)
        diffs = list(_differences(*facts, folders))
        if not diffs and old != new and launches.only_jobs_expired(old, new):
            diffs.append(Change(what="past job's variables", before="remembered", after="expired"))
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
    for key in () if old == new else {**old, **new}:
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
            files = _differences(dict(sorted(old.libraries.items())), dict(new.libraries), folders)
            by_name |= {change.what: change for change in list(files)[:_MAX_FILES]}
    return list(by_name.values())
