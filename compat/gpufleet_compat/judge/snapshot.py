"""`judge`, which turns a Snapshot into verdicts. Every feature that says what works uses it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpufleet_compat.addon import addons_of
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.host_gpu import HostGpu, host_gpus
from gpufleet_compat.judge.addons import Addons
from gpufleet_compat.judge.cache_key import NormalisedEnvironment, NormalisedHost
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
from gpufleet_compat.rules.container_runtime import cdi_specs_fit
from gpufleet_compat.rules.modules import module_is_removed, removed_module
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Build, Environment, Probe, Snapshot
from gpufleet_proto.images import activity_in, every_environment, place_of
from gpufleet_proto.verdicts_pb2 import Finding, Verdict


def judge(snapshot: Snapshot) -> list[Verdict]:
    """Return a verdict for each environment, framework and GPU. What is in use comes first.

    A GPU gets a verdict of its own if there is no other, or if it or its driver has a failure
    that no other verdict shows. It is `unknown` if the list of environments is incomplete.
    """
    verdicts = judge_with(
        snapshot, lambda host, environment: judge_environment(host.facts, environment.facts)
    )
    last_running = {(run.environment, run.owner): run.last_running for run in activity_in(snapshot)}
    for verdict in verdicts:
        if (verdict.environment, verdict.owner) in last_running:
            verdict.last_running = last_running[verdict.environment, verdict.owner]
    return sorted(verdicts, key=lambda verdict: -verdict.last_running)


def judge_with(
    snapshot: Snapshot,
    verdicts_on: Callable[[NormalisedHost, NormalisedEnvironment], Iterable[Verdict]],
) -> list[Verdict]:
    """Normalise the facts, judge them and restore the names. The server passes in its cache."""
    host = NormalisedHost(snapshot)
    verdicts: list[Verdict] = []
    for facts in every_environment(snapshot):
        environment = NormalisedEnvironment(facts, host)
        verdicts += map(environment.identity.restore, verdicts_on(host, environment))
    on_gpus = judge_host(host.facts)
    verdicts += [on_gpus[index] for index in sorted(gpus_listed_alone(on_gpus, verdicts))]
    for verdict in verdicts:
        verdict.host = snapshot.host.name
    return sorted(verdicts, key=lambda verdict: (-verdict.last_changed, verdict.environment))


def judge_gpus(snapshot: Snapshot) -> list[Verdict]:
    """Return a verdict on each GPU and its driver, whatever is installed."""
    host = NormalisedHost(snapshot).facts
    host.ClearField("environments_probe")
    verdicts = judge_host(host)
    for verdict in verdicts:
        verdict.host = snapshot.host.name
    return verdicts


def judge_host(host: Snapshot) -> list[Verdict]:
    """Return a verdict on each GPU of a normalised host."""
    unlisted = _unlisted_environments(host)
    return [
        verdict_from(gpu, [*host_findings(gpu), *cdi_specs_fit(gpu), *unlisted])
        for gpu in host_gpus(host)
    ]


def judge_environment(host: Snapshot, environment: Environment) -> list[Verdict]:
    """Return a verdict on each framework and GPU, given normalised facts."""
    if environment.HasField("image"):
        verdicts = judge_in_image(host, environment, _environment_verdicts)
    elif removed_module(environment):
        verdicts = list(_of_removed_module(host, environment))
    else:
        verdicts = list(_environment_verdicts(host, environment))
    for verdict in verdicts:
        verdict.environment, verdict.owner = place_of(environment), environment.owner
    return verdicts


def gpus_listed_alone(on_gpus: Sequence[Verdict], others: Sequence[Verdict]) -> frozenset[int]:
    """Return the indexes of those `on_gpus` that add to `others`: all, if there are no others."""

    def is_unreported_failure(verdict: Verdict) -> bool:
        same_gpu = (other for other in others if other.gpu_id == verdict.gpu_id)
        return verdict.status in ("broken", "unknown") and not any(
            verdict.findings[0] in other.findings for other in same_gpu
        )

    if not others:
        return frozenset(range(len(on_gpus)))
    return frozenset(i for i, verdict in enumerate(on_gpus) if is_unreported_failure(verdict))


def _unlisted_environments(snapshot: Snapshot) -> list[Finding]:
    probe = snapshot.environments_probe
    if probe.state != Probe.UNREADABLE:
        return []
    narrow = Fix(
        "Mend what stopped the search. If there is too much to read, remove unused environments, "
        "name fewer paths, or narrow the agent with --scan or --exclude."
    )
    return [unknown("Not every environment is listed.", probe.detail, fix=narrow)]


def _environment_verdicts(snapshot: Snapshot, environment: Environment) -> Iterator[Verdict]:
    files, gpus = LibraryIndex(snapshot.system, environment), host_gpus(snapshot)

    def imported(launch: Launch) -> _Imported:
        return _imported(environment, launch, files, gpus[0])

    activated = imported(launches.activated(environment))
    jobs = list(map(imported, launches.job_launches(environment)))
    kernels = list(map(imported, launches.jupyter_launches(environment)))
    unfamiliar = [build for build in activated.builds if build.framework not in FRAMEWORKS]
    for host_gpu in gpus:
        verdicts = [_without_rules(build, host_gpu) for build in unfamiliar]
        if not activated.builds and environment.probe.state == Probe.UNREADABLE:
            unread = unknown("It could not be read.", environment.probe.detail, fix=MAKE_READABLE)
            verdicts.append(verdict_from(host_gpu, [unread]))
        for name, subject in activated.stacks.items():
            verdict = judge_stack(subject, host_gpu)
            if verdict.status not in WORKING:
                verdict = reconsider_with_jobs(verdict, _stacks_of(name, jobs), host_gpu)
            else:
                notices = kernel_notices(subject.stack, _stacks_of(name, kernels), host_gpu)
                verdict.findings.extend(notices)
            verdicts.append(verdict)
        verdicts += filter(None, (judge_alone(addon, host_gpu) for addon in activated.alone))
        if not verdicts and has_no_gpu_package(environment):
            verdicts.append(judge_without_gpu_package(environment, activated.alone, host_gpu))
        yield from verdicts


def _of_removed_module(host: Snapshot, environment: Environment) -> Iterator[Verdict]:
    builds = Imports(environment, launches.activated(environment)).builds()
    for host_gpu in host_gpus(host):
        for build in builds:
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
