"""The verdicts on one environment, whose imports are replayed once for every GPU and driver."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gpufleet_compat.addon import addons_of
from gpufleet_compat.containers.injection import Injection, with_driver
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.host_gpu import HostGpu, id_of
from gpufleet_compat.judge.addons import Addons
from gpufleet_compat.judge.images import judge_in_image
from gpufleet_compat.judge.other_launches import kernel_notices, reconsider_with_jobs
from gpufleet_compat.judge.stack import (
    MAKE_READABLE,
    StackWithAddons,
    host_findings,
    judge_stack,
    verdict_from,
)
from gpufleet_compat.judge.without_framework import (
    has_no_gpu_package,
    judge_alone,
    judge_without_gpu_package,
)
from gpufleet_compat.loader.glibc import LibraryIndex
from gpufleet_compat.model import launches
from gpufleet_compat.model.findings import Fix, unknown
from gpufleet_compat.model.launches import Imports, Launch
from gpufleet_compat.model.status import WORKING
from gpufleet_compat.rules.modules import module_is_removed, removed_module
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Build, Environment, Probe, SystemLibraries
from gpufleet_proto.images import place_of
from gpufleet_proto.verdicts_pb2 import Verdict


class EnvironmentJudge:
    """Judges an environment among one host's libraries, with any of its GPUs and any driver."""

    def __init__(self, system: SystemLibraries, environment: Environment) -> None:
        self._system, self._environment = system, environment
        self._replays: dict[tuple[Injection | None, bool], _Replay] = {}

    def verdicts(self, gpus: Sequence[HostGpu]) -> list[Verdict]:
        """Return a verdict on each framework and GPU. Identical GPUs are judged once."""
        verdicts: list[Verdict] = []
        by_card: dict[bytes, list[Verdict]] = {}
        for host_gpu in gpus:
            card = _card_of(host_gpu) if len(gpus) > 1 else b""
            if host_gpu.gpu and card in by_card:
                verdicts += (_with_id(verdict, id_of(host_gpu.gpu)) for verdict in by_card[card])
                continue
            by_card[card] = self._on(host_gpu)
            for verdict in by_card[card]:
                verdict.environment, verdict.owner = self._place, self._environment.owner
                verdicts.append(verdict)
        return verdicts

    @cached_property
    def _place(self) -> str:
        return place_of(self._environment)

    def _on(self, host_gpu: HostGpu) -> list[Verdict]:
        if self._environment.HasField("image"):
            return judge_in_image(self._environment, host_gpu, self._replayed)
        if removed_module(self._environment):
            return list(_of_removed_module(self._environment, host_gpu))
        return self._replayed(host_gpu, None)

    def _replayed(self, host_gpu: HostGpu, injection: Injection | None) -> list[Verdict]:
        key = injection, host_gpu.has_no_gpu
        if key not in self._replays:
            facts = self._system, self._environment
            facts = with_driver(self._environment, injection) if injection else facts
            self._replays[key] = _Replay(*facts, host_gpu)
        replay = self._replays[key]
        return replay.verdicts(host_gpu.in_container(replay.system) if injection else host_gpu)


def _card_of(host_gpu: HostGpu) -> bytes:
    """Return what the rules can tell of a card. Only the host's rules mention which one it is."""
    findings = Verdict(findings=host_findings(host_gpu))
    return host_gpu.model_facts + findings.SerializeToString()


def _with_id(verdict: Verdict, gpu_id: str) -> Verdict:
    copy = Verdict()
    copy.CopyFrom(verdict)
    copy.ClearField("gpu_id")
    if gpu_id:
        copy.gpu_id = gpu_id
    return copy


class _Replay:
    """What each way of launching an environment imports and loads."""

    def __init__(self, system: SystemLibraries, environment: Environment, host: HostGpu) -> None:
        self.system, self._environment = system, environment
        files = LibraryIndex(system, environment)

        def imported(launch: Launch) -> _Imported:
            return _imported(environment, launch, files, host)

        self._activated = imported(launches.activated(environment))
        self._jobs = list(map(imported, launches.job_launches(environment)))
        self._kernels = list(map(imported, launches.jupyter_launches(environment)))

    def verdicts(self, host_gpu: HostGpu) -> list[Verdict]:
        environment, activated = self._environment, self._activated
        unfamiliar = [build for build in activated.builds if build.framework not in FRAMEWORKS]
        verdicts = [_without_rules(build, host_gpu) for build in unfamiliar]
        if not activated.builds and environment.probe.state == Probe.UNREADABLE:
            unread = unknown("It could not be read.", environment.probe.detail, fix=MAKE_READABLE)
            verdicts.append(verdict_from(host_gpu, [unread]))
        for name, subject in activated.stacks.items():
            verdict = judge_stack(subject, host_gpu)
            if verdict.status not in WORKING:
                verdict = reconsider_with_jobs(verdict, _stacks_of(name, self._jobs), host_gpu)
            else:
                notices = kernel_notices(subject.stack, _stacks_of(name, self._kernels), host_gpu)
                verdict.findings.extend(notices)
            verdicts.append(verdict)
        verdicts += filter(None, (judge_alone(addon, host_gpu) for addon in activated.alone))
        if not verdicts and has_no_gpu_package(environment):
            verdicts.append(judge_without_gpu_package(environment, activated.alone, host_gpu))
        return verdicts


def _of_removed_module(environment: Environment, host_gpu: HostGpu) -> Iterator[Verdict]:
    for build in Imports(environment, launches.activated(environment)).builds():
        verdict = verdict_from(host_gpu, [module_is_removed(environment)])
        verdict.framework, verdict.version = build.framework, build.version
        yield verdict


class _Imported(NamedTuple):
    """What one launch imports: the frameworks by name, and each distribution that has none."""

    # Those that have no rules too.
    builds: list[Build]
    stacks: dict[str, StackWithAddons]
    alone: list[Addons]


def _imported(
    environment: Environment, launch: Launch, files: LibraryIndex, host_gpu: HostGpu
) -> _Imported:
    imports, os = Imports(environment, launch), host_gpu.os
    builds = imports.builds()
    stacks = {
        build.framework: Stack(
            FRAMEWORKS[build.framework], Install(environment, imports, build, os), launch, files
        )
        for build in builds
        if build.framework in FRAMEWORKS
    }
    addons = addons_of(environment, launch, files, os, stacks, host_has_gpu=not host_gpu.has_no_gpu)
    return _Imported(
        builds,
        {
            name: StackWithAddons(stack, Addons([one for one in addons if one.stack is stack]))
            for name, stack in stacks.items()
        },
        [Addons([addon]) for addon in addons if not addon.stack],
    )


def _without_rules(build: Build, host_gpu: HostGpu) -> Verdict:
    """Return the verdict on a framework that a newer agent reads and these rules do not know."""
    not_judged = unknown(
        f"{build.framework or 'A framework'} was not judged: this gpufleet has no rules for it.",
        f"It has rules for {', '.join(FRAMEWORKS)}.",
        fix=Fix("Upgrade the gpufleet server to the release of its agents."),
    )
    verdict = verdict_from(host_gpu, [not_judged])
    verdict.framework, verdict.version = build.framework, build.version
    return verdict


def _stacks_of(framework: str, by_launch: list[_Imported]) -> list[StackWithAddons]:
    return [launch.stacks[framework] for launch in by_launch if framework in launch.stacks]
