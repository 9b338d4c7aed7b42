"""How two Snapshots differ, in the terms that a person would use."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from gpufleet_compat import launches
from gpufleet_compat.dll_loader import dll_path_of
from gpufleet_compat.judge import judge
from gpufleet_compat.machine import id_of, name_of, present_gpus
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Driver, Environment, Probe, Snapshot, Transaction
from gpufleet_proto.verdicts_pb2 import Change, Verdict

_DRIVER_STATES = {
    Driver.ANSWERED: "running",
    Driver.LIBRARY_NOT_FOUND: "not installed",
    Driver.DRIVER_NOT_LOADED: "not loaded",
    Driver.VERSION_MISMATCH: "mismatched",
}
_MAX_FILES = 6

# (environment, framework, GPU id).
VerdictKey = tuple[str, ...]


@dataclass(frozen=True)
class Judged:
    snapshot: Snapshot

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return judge(self.snapshot)

    @cached_property
    def environments(self) -> dict[str, Environment]:
        return {environment.path: environment for environment in self.snapshot.environments}

    @cached_property
    def _by_subject(self) -> dict[tuple[str, str], list[Verdict]]:
        grouped: dict[tuple[str, str], list[Verdict]] = {}
        for verdict in self.verdicts:
            grouped.setdefault((verdict.environment, verdict.framework), []).append(verdict)
        return grouped

    def successors(self, key: VerdictKey) -> list[Verdict]:
        """What has become of another Snapshot's verdict. If its GPU is gone,
        those on the others."""
        environment, framework, gpu_id = key
        same = self._by_subject.get((environment, framework))
        same = same or self._by_subject.get((environment, ""), [])
        return [verdict for verdict in same if verdict.gpu_id == gpu_id] or same

    @property
    def lists_every_environment(self) -> bool:
        return self.snapshot.environments_probe.state == Probe.READ

    def lacks_gpu(self, earlier: "Judged", gpu_id: str) -> bool:
        """That GPU has gone: it was neither moved to another slot nor replaced."""
        then, now = present_gpus(earlier.snapshot), present_gpus(self.snapshot)
        if len(now) >= len(then) or self.snapshot.gpus_probe.state == Probe.UNREADABLE:
            return False
        uuids = {gpu.uuid for gpu in now if gpu.uuid}
        slots = {id_of(gpu) for gpu in now}
        return any(id_of(gpu) == gpu_id not in slots and gpu.uuid not in uuids for gpu in then)


def key_of(verdict: Verdict) -> VerdictKey:
    return verdict.environment, verdict.framework, verdict.gpu_id


def changed_verdicts(before: Judged, after: Judged) -> list[Verdict]:
    """Those of `after` whose status is not what it was, each with `was`."""
    changed = []
    for verdict in after.verdicts:
        earlier = before.successors(key_of(verdict))
        if earlier and all(one.status != verdict.status for one in earlier):
            changed.append(with_was(verdict, earlier[0].status))
    return changed


def with_was(verdict: Verdict, was: str) -> Verdict:
    copy = Verdict()
    copy.CopyFrom(verdict)
    copy.was = was
    return copy


def changes(before: Judged, after: Judged, only: Collection[str] | None = None) -> list[Change]:
    """The host's changes first, then those of each environment, or of the paths in `only`."""
    chosen = sorted({*before.environments, *after.environments} if only is None else only)
    found = host_changes(before.snapshot, after.snapshot)
    for path in filter(None, chosen):
        found += environment_changes(before, path, after, path)
    return found


def host_changes(before: Snapshot, after: Snapshot) -> list[Change]:
    old, new = _host_facts(before), _host_facts(after)
    # What could not be read has not changed for all we know.
    if Probe.UNREADABLE in (before.driver.probe.state, after.driver.probe.state):
        old, new = ({k: v for k, v in facts.items() if "driver" not in k} for facts in (old, new))
    return list(_differences(old, new))


def environment_changes(
    before: Judged, old_path: str, after: Judged, new_path: str
) -> list[Change]:
    old, new = before.environments.get(old_path), after.environments.get(new_path)
    if old and new and Probe.UNREADABLE not in (old.probe.state, new.probe.state):
        facts = ({}, {}) if old == new else (_environment_facts(old), _environment_facts(new))
        folders = old_path, new_path
        found = list(_differences(*facts, folders))
        verdicts = _of(before, old_path), _of(after, new_path)
        found += _loaded_differences(*verdicts, folders, bool(found))
    else:
        found = list(_differences({"environment": _summary(old)}, {"environment": _summary(new)}))
    for change in found:
        change.environment = new_path
    return found


def change_text(change: Change) -> str:
    where = f" in {change.environment}" if change.environment else ""
    return f"{change.what}: {change.before or 'none'} -> {change.after or 'none'}{where}"


def transaction_text(transaction: Transaction) -> str:
    user = f", run by {transaction.user}" if transaction.user else ""
    return f"by {transaction.tool}{user}: {transaction.command}"


def _differences(
    old: Mapping[str, str], new: Mapping[str, str], folders: tuple[str, str] = ("", "")
) -> Iterator[Change]:
    """`folders` are the two environments' own. The same place in each is no difference."""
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
    }


def _summary(environment: Environment | None) -> str:
    if not environment:
        return ""
    if environment.probe.state == Probe.UNREADABLE:
        return "unreadable"
    builds = (build for site in environment.sites for build in site.builds)
    return ", ".join(f"{build.framework} {build.version}" for build in builds)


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
    }


def _cuda_on_path(environment: Environment, launch: launches.Launch) -> str:
    """On Windows PATH chooses the libraries. Its other entries change all the time."""
    entries = dll_path_of(launch.variables.get("PATH", ""))
    others = (one for one in entries if not paths.is_under(one, environment.path))
    is_windows = launches.os_of(environment) == "windows"
    return ";".join(one for one in others if is_windows and re.search("cuda|cudnn", one, re.I))


def _of(judged: Judged, path: str) -> dict[str, Verdict]:
    return {
        verdict.framework: verdict for verdict in judged.verdicts if verdict.environment == path
    }


def _loaded_differences(
    before: Mapping[str, Verdict],
    after: Mapping[str, Verdict],
    folders: tuple[str, str],
    is_explained: bool,
) -> list[Change]:
    """What the loader now picks. A file can change with no package or variable changing."""
    found: dict[str, Change] = {}
    for framework in sorted(before.keys() & after.keys()):
        old, new = before[framework], after[framework]
        versions = [{"cuda": one.cuda_version, "cudnn": one.cudnn_version} for one in (old, new)]
        found |= {change.what: change for change in _differences(versions[0], versions[1])}
        if not is_explained:
            files = _differences(dict(sorted(old.libraries.items())), new.libraries, folders)
            found |= {change.what: change for change in list(files)[:_MAX_FILES]}
    return list(found.values())
