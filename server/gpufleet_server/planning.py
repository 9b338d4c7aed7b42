"""What a change would do to the fleet. Each distinct stack is edited and judged once."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache

from gpufleet_compat.changes import Judged, changed_verdicts
from gpufleet_compat.naming import environment_name
from gpufleet_compat.what_if import WhatIf, safe_branches
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.verdicts_pb2 import Finding, Verdict
from gpufleet_server.fleet import Fleet
from gpufleet_server.member import Member
from gpufleet_server.selection import Filter
from gpufleet_server.stacks.outline import JudgedOnce, Placed, Stack
from gpufleet_server.stacks.templates import Template


def plans(fleet: Fleet, request: pb.PlanRequest) -> Iterator[pb.HostPlan]:
    members = fleet.select(request.selection)
    if not request.edit.ListFields():
        return _branches(members)
    return _effects(fleet, members, request)


def _effects(fleet: Fleet, members: list[Member], request: pb.PlanRequest) -> Iterator[pb.HostPlan]:
    edit, wanted = request.edit, Filter(request.selection)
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
    def effect(stack: Stack, is_meant: bool) -> tuple[bool, list[Template]]:
        before = _judged(stack)
        after = JudgedOnce(what_if[is_meant].applied_to(before.snapshot))
        changed = changed_verdicts(before, after) if after.snapshot != before.snapshot else None
        if changed and request.brief:
            changed = list(map(_gist, changed))
        return changed is not None, list(map(Template, changed or ()))

    for member in members:
        plan = _plan_for(member)
        for placed in member.outline.judged:
            applies, changed = effect(placed.stack, bool(patterns) and is_named(member, placed))
            plan.applies |= applies
            if changed and wanted.owner(fleet.privacy.alias(placed.owner)):
                plan.verdicts.extend(member.of(placed, changed))
        yield plan


def _branches(members: list[Member]) -> Iterator[pb.HostPlan]:
    @cache
    def safe_for(stack: Stack) -> frozenset[int]:
        return frozenset(safe_branches(_judged(stack)))

    for member in (one for one in members if one.cards):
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
