"""A Snapshot with its verdicts, and how the verdicts of two differ."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from gpufleet_compat.diff.distributions import breaks_more, broken_addons
from gpufleet_compat.diff.older_agents import (
    as_older_agent_saw,
    reads_containers,
    without_containers,
)
from gpufleet_compat.host_gpu import id_of, present_gpus
from gpufleet_compat.judge.snapshot import judge, judge_gpus
from gpufleet_proto.facts_pb2 import Environment, Probe, Snapshot
from gpufleet_proto.images import every_environment, image_in, place_of
from gpufleet_proto.verdicts_pb2 import Verdict

# Some agents leave environments out of a full report, and say so only in this gap.
_REPORT_IS_FULL = "a report has no room"

# (environment, framework, GPU id).
VerdictKey = tuple[str, ...]


@dataclass(frozen=True)
class JudgedSnapshot:
    snapshot: Snapshot

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return judge(at_rest(self.snapshot))

    @cached_property
    def environments(self) -> Mapping[str, Environment]:
        return {place_of(one): one for one in every_environment(self.snapshot)}

    @property
    def whole(self) -> "JudgedSnapshot":
        """The same, with every one of `environments` in its `snapshot`."""
        return self

    def has_same_facts(self, other: "JudgedSnapshot", path: str) -> bool:
        """Return True if both have an environment at this path, and it is the same."""
        return path in self.environments and self.environments[path] == other.environments.get(path)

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
        return self.lists_every_environment

    @cached_property
    def lists_every_environment(self) -> bool:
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
        seen = as_older_agent_saw(judged.whole.snapshot, other.whole.snapshot)
        judged = replace(judged.whole, snapshot=seen)
    if reads_containers(judged.snapshot) and not reads_containers(other.snapshot):
        judged = replace(judged.whole, snapshot=without_containers(judged.whole.snapshot))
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
        if path not in before.environments or before.successors(key_of(verdict)):
            return False
        builds = (build for site in after.environments[path].sites for build in site.builds)
        return (
            all(build.framework != name for build in builds)
            and before.was_read(path)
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
