"""What a change would do to the fleet. Each distinct stack is edited and judged once."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from gpufleet_compat.changes import Judged, changed_verdicts
from gpufleet_compat.naming import environment_name
from gpufleet_compat.vocabulary import OUTCOMES, outcome_of
from gpufleet_compat.what_if import WhatIf, safe_branches
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.pacing import paced
from gpufleet_server.selection import Filter
from gpufleet_server.stacks.outline import JudgedOnce, Placed, Stack
from gpufleet_server.stacks.templates import Template


class Effect(NamedTuple):
    """On one environment, or a host that has none. Writing out its verdicts is what takes time."""

    outcome: str
    owner: str
    member: Member
    placed: Placed
    templates: list[Template]

    def verdicts(self) -> list[Verdict]:
        return self.member.of(self.placed, self.templates)


class OnHost(NamedTuple):
    member: Member
    applies: bool
    effects: list[Effect]


def plans(fleet: Fleet, request: pb.PlanRequest) -> Iterable[pb.HostPlan]:
    if not request.edit.ListFields():
        return _branches(fleet.select(Filter(request.selection)))
    hosts = effects(fleet, request)
    return _limited(list(hosts), request.limit) if request.limit else map(_written_out, hosts)


def by_outcome(hosts: Iterable[OnHost]) -> dict[str, list[Effect]]:
    """Each by owner, and then by host."""
    grouped: dict[str, list[Effect]] = {outcome: [] for outcome in OUTCOMES}
    for host in hosts:
        for effect in host.effects:
            grouped[effect.outcome].append(effect)
    return {outcome: sorted(some, key=attrgetter("owner")) for outcome, some in grouped.items()}


def effects(fleet: Fleet, request: pb.PlanRequest) -> Iterator[OnHost]:
    edit, wanted = request.edit, Filter(request.selection)
    members = fleet.select(wanted)
    WhatIf([edit])
    # A shape has no name, so here it is settled which environments the edit names.
    named, passed_over = (pb.Edit.FromString(edit.SerializeToString()) for _ in range(2))
    if patterns := list(edit.environments):
        named.environments[:] = ["*"]
        passed_over.ClearField("packages")
        passed_over.ClearField("environments")
    what_if = {True: WhatIf([named]), False: WhatIf([passed_over])}

    def is_named(member: Member, placed: Placed) -> bool:
        path = member.shown(placed)[0]
        return any(fnmatchcase(n, one) for n in (path, environment_name(path)) for one in patterns)

    @cache
    def on_stack(stack: Stack, is_meant: bool) -> list[tuple[str, list[Template]]] | None:
        """The verdicts that change, by outcome. None if the edit touches nothing."""
        before = _judged(stack)
        after = JudgedOnce(what_if[is_meant].applied_to(before.snapshot))
        if after.snapshot == before.snapshot:
            return None
        grouped: dict[str, list[Template]] = {}
        for verdict in changed_verdicts(before, after):
            template = Template(_gist(verdict) if request.brief else verdict)
            grouped.setdefault(outcome_of(verdict), []).append(template)
        return list(grouped.items())

    alias = cache(fleet.privacy.alias)
    for member in paced(members):
        applies, found = False, []
        for placed in member.outline.judged:
            if not wanted.owner(owner := alias(placed.owner)):
                continue
            changed = on_stack(placed.stack, bool(patterns) and is_named(member, placed))
            applies |= changed is not None
            for outcome, templates in changed or ():
                found.append(Effect(outcome, owner, member, placed, templates))
        yield OnHost(member, applies, found)


def _written_out(host: OnHost) -> pb.HostPlan:
    plan = _plan_for(host.member)
    plan.applies = host.applies
    for effect in host.effects:
        plan.verdicts.extend(effect.verdicts())
    return plan


def _limited(hosts: list[OnHost], limit: int) -> Iterator[pb.HostPlan]:
    listed: dict[Member, list[Effect]] = {}
    rest = pb.HostPlan(applies=any(host.applies for host in hosts))
    for outcome, some in by_outcome(hosts).items():
        for effect in some[:limit]:
            listed.setdefault(effect.member, []).append(effect)
        if others := some[limit:]:
            owners = Counter(one.owner for one in others if one.placed.path)
            tally = rest.unlisted.tallies[outcome]
            tally.environments_by_owner.update(owners)
            tally.hosts_with_no_environment = len(others) - owners.total()
    rest.unlisted.hosts = len(hosts) - len(listed)
    for member, some in listed.items():
        yield _written_out(OnHost(member, True, some))
    yield rest


def _branches(members: list[Member]) -> Iterator[pb.HostPlan]:
    @cache
    def safe_for(stack: Stack) -> frozenset[int]:
        return frozenset(safe_branches(_judged(stack)))

    for member in paced(one for one in members if one.cards):
        plan, outline = _plan_for(member), member.outline
        # With a failed driver the branches that mend most are given, which takes the whole host.
        if any(one.cause.startswith("driver-") for one in outline.bare.stack.briefs):
            plan.safe_branches.extend(safe_branches(member.judged))
        else:
            each = (safe_for(placed.stack) for placed in outline.judged)
            plan.safe_branches.extend(sorted(frozenset.intersection(*each)))
        yield plan


def _gist(verdict: Verdict) -> Verdict:
    verdict.ClearField("libraries")
    for finding in verdict.findings:
        finding.CopyFrom(
            Finding(cause=finding.cause, status=finding.status, summary=finding.summary)
        )
    return verdict


def _plan_for(member: Member) -> pb.HostPlan:
    return pb.HostPlan(host=member.row.label, driver_version=member.driver_version or None)


def _judged(stack: Stack) -> Judged:
    return JudgedOnce(stack.platform.snapshot(stack.shape))
