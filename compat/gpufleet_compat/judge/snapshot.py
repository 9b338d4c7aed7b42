"""`judge`, which turns a Snapshot into verdicts. Every feature that says what works uses it."""

from collections.abc import Callable, Iterable, Sequence

from gpufleet_compat.host_gpu import HostGpu, host_gpus
from gpufleet_compat.judge.cache_key import NormalisedEnvironment, NormalisedHost
from gpufleet_compat.judge.environment import EnvironmentJudge
from gpufleet_compat.judge.stack import host_findings, verdict_from
from gpufleet_compat.model.findings import Fix, unknown
from gpufleet_compat.rules.container_runtime import cdi_specs_fit
from gpufleet_proto.facts_pb2 import Environment, Probe, Snapshot
from gpufleet_proto.images import activity_in, every_environment
from gpufleet_proto.verdicts_pb2 import Finding, Verdict


def judge(snapshot: Snapshot) -> list[Verdict]:
    """Return a verdict for each environment, framework and GPU. What is in use comes first.

    A GPU gets a verdict of its own if there is no other, or if it or its driver has a failure
    that no other verdict shows. It is `unknown` if the list of environments is incomplete.
    """
    verdicts = judge_with(
        snapshot,
        lambda _, environment: judge_environment(environment.host_facts, environment.facts),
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
    verdicts = list(map(judge_gpu, host_gpus(NormalisedHost(snapshot).facts)))
    for verdict in verdicts:
        verdict.host = snapshot.host.name
    return verdicts


def judge_host(host: Snapshot) -> list[Verdict]:
    """Return a verdict on each GPU of a normalised host."""
    return [judge_gpu(gpu, unlisted_environments(host)) for gpu in host_gpus(host)]


def judge_gpu(gpu: HostGpu, more: Iterable[Finding] = ()) -> Verdict:
    return verdict_from(gpu, [*host_findings(gpu), *cdi_specs_fit(gpu), *more])


def judge_environment(host: Snapshot, environment: Environment) -> list[Verdict]:
    """Return a verdict on each framework and GPU, given normalised facts."""
    return EnvironmentJudge(host.system, environment).verdicts(host_gpus(host))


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


def unlisted_environments(snapshot: Snapshot) -> list[Finding]:
    probe = snapshot.environments_probe
    if probe.state != Probe.UNREADABLE:
        return []
    narrow = Fix(
        "Mend what stopped the search. If there is too much to read, remove unused environments, "
        "name fewer paths, or narrow the agent with --scan or --exclude."
    )
    return [unknown("Not every environment is listed.", probe.detail, fix=narrow)]
