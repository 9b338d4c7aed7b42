"""A plan as the replies to a call."""

from collections import Counter
from collections.abc import Iterator

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.fleet.host import HostView
from gpufleet_server.queries.plan import Plan, by_outcome
from gpufleet_server.queries.plan_results import Effect, HostResult
from gpufleet_server.queries.rollout import Sorter, is_rollout


def plans(fleet: Fleet, request: pb.PlanRequest) -> Iterator[pb.HostPlan]:
    plan = Plan(fleet, request)
    # Without the summary, an answer would read as if it covered the whole change.
    if plan.doubts and not request.with_summary:
        raise InputError(f"{plan.doubts[0]} Leave that out, or upgrade gpufleet to see the rest.")
    if request.limit and not plan.asks_for_drivers:
        yield from _limited(plan, request.limit)
    else:
        yield from _host_plans(plan, plan.hosts)
    if request.with_summary:
        last = pb.HostPlan(summary=plan.summary())
        if request.with_rollout and is_rollout(request):
            last.rollout.CopyFrom(Sorter(fleet, plan).rollout(request.max_fixes))
        yield last


def _host_plans(plan: Plan, results: list[HostResult]) -> Iterator[pb.HostPlan]:
    verdicts = plan.verdicts([effect for result in results for effect in result.effects])
    for result in results:
        yield pb.HostPlan(
            host=result.host.label,
            driver_version=result.host.driver_version or None,
            applies=result.applies,
            safe_branches=result.safe_branches,
            not_judged=result.not_judged if plan.asks_for_drivers else (),
            verdicts=[verdict for _ in result.effects for verdict in next(verdicts)],
        )


def _limited(plan: Plan, limit: int) -> Iterator[pb.HostPlan]:
    listed: dict[HostView, list[Effect]] = {}
    rest = pb.HostPlan(applies=any(result.applies for result in plan.hosts))
    for outcome, effects in by_outcome(plan.hosts).items():
        for effect in effects[:limit]:
            listed.setdefault(effect.host, []).append(effect)
        if others := effects[limit:]:
            owners = Counter(effect.owner for effect in others if effect.judged.path)
            tally = rest.unlisted.tallies[outcome]
            tally.environments_by_owner.update(owners)
            tally.hosts_with_no_environment = len(others) - owners.total()
    rest.unlisted.hosts = len(plan.hosts) - len(listed)
    yield from _host_plans(plan, [HostResult(host, True, own) for host, own in listed.items()])
    yield rest
