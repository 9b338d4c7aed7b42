"""Facts in, verdicts out. Every feature that says what works is a view of this function."""

from collections.abc import Iterable, Iterator, Sequence

from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.base import Install
from gpufleet_compat.host_gpu import HostGpu, host_gpus
from gpufleet_compat.judge.other_launches import as_it_is_run, kernel_notices
from gpufleet_compat.judge.stack import MAKE_READABLE, host_findings, judge_stack, verdict_from
from gpufleet_compat.loader.glibc import Files
from gpufleet_compat.model import launches
from gpufleet_compat.model.environment_names import environment_name
from gpufleet_compat.model.findings import Fix, unknown
from gpufleet_compat.model.launches import Imports, Launch
from gpufleet_compat.model.status import WORKING
from gpufleet_compat.stack import Stack
from gpufleet_proto.facts_pb2 import Build, Environment, Probe, Snapshot
from gpufleet_proto.verdicts_pb2 import Finding, Verdict


def judge(snapshot: Snapshot) -> list[Verdict]:
    """Return a verdict for each environment, framework and GPU. What is in use comes first.

    A GPU gets a verdict of its own if there is no other, or if it or its driver has a failure
    that no other verdict shows. It is `unknown` if the list of environments is incomplete.
    """
    gpus = host_gpus(snapshot)
    verdicts = [
        verdict
        for environment in snapshot.environments
        for verdict in _judge_environment(snapshot, environment, gpus)
    ]
    unlisted = _unlisted_environments(snapshot)
    on_gpus = [verdict_from(machine, host_findings(machine) + unlisted) for machine in gpus]
    verdicts += unreported_failures(on_gpus, verdicts) if verdicts else on_gpus
    last_running = {(one.environment, one.owner): one.last_running for one in snapshot.activity}
    for verdict in verdicts:
        if (verdict.environment, verdict.owner) in last_running:
            verdict.last_running = last_running[verdict.environment, verdict.owner]
    return in_use_first(verdicts)


def judge_gpus(snapshot: Snapshot) -> list[Verdict]:
    """Return a verdict on each GPU and its driver, whatever is installed."""
    return [verdict_from(machine, host_findings(machine)) for machine in host_gpus(snapshot)]


def unreported_failures(on_gpus: Iterable[Verdict], others: Sequence[Verdict]) -> list[Verdict]:
    """Return the failing verdicts of `on_gpus` whose worst finding none of `others` carries."""

    def is_reported(failure: Verdict) -> bool:
        same_gpu = (other for other in others if other.gpu_id == failure.gpu_id)
        return any(failure.findings[0] in other.findings for other in same_gpu)

    failures = (verdict for verdict in on_gpus if verdict.status in ("broken", "unknown"))
    return [failure for failure in failures if not is_reported(failure)]


def in_use_first(verdicts: Iterable[Verdict]) -> list[Verdict]:
    return sorted(verdicts, key=lambda v: (-v.last_running, -v.last_changed, v.environment))


def _unlisted_environments(snapshot: Snapshot) -> list[Finding]:
    probe = snapshot.environments_probe
    if probe.state != Probe.UNREADABLE:
        return []
    narrow = Fix("Remove unused environments, or narrow the agent with --scan or --exclude.")
    return [unknown("Not every environment is listed.", probe.detail, fix=narrow)]


def _judge_environment(
    snapshot: Snapshot, environment: Environment, gpus: list[HostGpu]
) -> Iterator[Verdict]:
    files = Files(snapshot.system, environment)

    def stacks(launch: Launch) -> dict[str, Stack]:
        imports = Imports(environment, launch)
        return {
            build.framework: Stack(
                FRAMEWORKS[build.framework],
                Install(environment, imports, build, gpus[0].os),
                launch,
                files,
            )
            for build in imports.builds()
            if build.framework in FRAMEWORKS
        }

    usual = stacks(launches.activated(environment))
    seen_running = list(map(stacks, launches.as_seen_running(environment)))
    kernels = list(map(stacks, launches.as_kernels(environment)))
    installed = Imports(environment, launches.activated(environment)).builds()
    unfamiliar = [build for build in installed if build.framework not in FRAMEWORKS]
    for machine in gpus:
        for build in unfamiliar:
            yield _in_environment(_without_rules(build, machine), environment)
        if not installed and environment.probe.state == Probe.UNREADABLE:
            unread = unknown("It could not be read.", environment.probe.detail, fix=MAKE_READABLE)
            yield _in_environment(verdict_from(machine, [unread]), environment)
        for name, stack in usual.items():
            verdict = judge_stack(stack, machine)
            if verdict.status not in WORKING:
                verdict = as_it_is_run(verdict, _of(name, seen_running), machine)
            else:
                verdict.findings.extend(kernel_notices(stack, _of(name, kernels), machine))
            yield _in_environment(verdict, environment)


def _without_rules(build: Build, machine: HostGpu) -> Verdict:
    """Return the verdict on a framework that a newer agent reads and these rules do not know."""
    not_judged = unknown(
        f"{build.framework or 'A framework'} was not judged: this gpufleet has no rules for it.",
        f"It has rules for {', '.join(FRAMEWORKS)}.",
        fix=Fix("Upgrade the gpufleet server to the release of its agents."),
    )
    verdict = verdict_from(machine, [not_judged])
    verdict.framework, verdict.version = build.framework, build.version
    return verdict


def _of(framework: str, stacks_by_launch: list[dict[str, Stack]]) -> list[Stack]:
    return [stacks[framework] for stacks in stacks_by_launch if framework in stacks]


def _in_environment(verdict: Verdict, environment: Environment) -> Verdict:
    verdict.environment, verdict.owner = environment.path, environment.owner
    verdict.environment_name = environment_name(environment.path)
    if environment.HasField("last_changed"):
        verdict.last_changed = environment.last_changed
    return verdict
