"""Prints what a planned change would do."""

from collections.abc import Sequence

from gpufleet_cli.render.console import Printer, plain
from gpufleet_cli.render.verdicts import verdict_table
from gpufleet_compat.model.status import grouped_by_outcome
from gpufleet_compat.what_if.summary import (
    best_branch_text,
    branches_text,
    caveats,
    count_text,
    no_change,
)
from gpufleet_proto.fleet_pb2 import HostPlan, PlanSummary
from gpufleet_proto.verdicts_pb2 import Verdict


def show_effects(summary: PlanSummary, verdicts: Sequence[Verdict]) -> None:
    out = Printer()
    _assumed(out, summary)
    if unchanged := no_change(summary):
        out.line(unchanged[1])
    _counts(out, summary, verdicts)


def show_branches(summary: PlanSummary, plans: Sequence[HostPlan]) -> None:
    out = Printer()
    _assumed(out, summary)
    if plans:
        rows = []
        for plan in plans:
            branches = branches_text(plan.safe_branches, plan.not_judged)
            rows.append([plan.host, plan.driver_version or "none", branches])
        out.table(["Host", "Driver", "Branches that break nothing"], rows)
        out.line()
    if best := best_branch_text([plan.safe_branches for plan in plans]):
        out.line(best)
    _counts(out, summary, [])


def _assumed(out: Printer, summary: PlanSummary) -> None:
    out.line(plain("Assuming this change:", "bold"))
    for sentence in summary.assumed:
        out.line(sentence, indent=2)
    out.line()


def _counts(out: Printer, summary: PlanSummary, verdicts: Sequence[Verdict]) -> None:
    groups = grouped_by_outcome(sorted(verdicts, key=lambda v: (v.owner, v.host)))
    for count in summary.counts:
        out.line(plain(count_text(count, summary.hosts), "bold"))
        if group := groups.get(count.outcome):
            verdict_table(out, group, with_host=True)
            listed = len({(verdict.host, verdict.owner, verdict.environment) for verdict in group})
            if more := count.environments + count.hosts_alone - listed:
                out.line(
                    f"... and {more:,} more. Narrow it with --owner, --host or --group, "
                    "or raise --limit."
                )
        for reason in count.reasons:
            out.line(reason, indent=2)
        out.line()
    for caveat in caveats(summary):
        out.line(caveat)
