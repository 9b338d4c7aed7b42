"""What a change would do."""

from collections.abc import Sequence

from gpufleet_cli.render.console import Printer, plain
from gpufleet_cli.render.verdicts import verdict_table
from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.model.status import grouped_by_outcome
from gpufleet_compat.what_if.summary import best_branch_text, caveats, count_text, no_change
from gpufleet_proto.fleet_pb2 import HostPlan, PlanSummary
from gpufleet_proto.verdicts_pb2 import Verdict


def show_effects(summary: PlanSummary, verdicts: Sequence[Verdict]) -> None:
    page = Printer()
    _assumed(page, summary)
    if found := no_change(summary):
        page.line(found[1])
    _counts(page, summary, verdicts)


def show_branches(summary: PlanSummary, plans: Sequence[HostPlan]) -> None:
    page = Printer()
    _assumed(page, summary)
    if plans:
        rows = (
            [
                plan.host,
                plan.driver_version or "none",
                nvidia.branch_ranges(plan.safe_branches) or "none",
            ]
            for plan in plans
        )
        page.table(["Host", "Driver", "Branches that break nothing"], rows)
        page.line()
    if best := best_branch_text([plan.safe_branches for plan in plans]):
        page.line(best)
    _counts(page, summary, [])


def _assumed(page: Printer, summary: PlanSummary) -> None:
    page.line(plain("Assuming this change:", "bold"))
    for sentence in summary.assumed:
        page.line(sentence, indent=2)
    page.line()


def _counts(page: Printer, summary: PlanSummary, verdicts: Sequence[Verdict]) -> None:
    groups = grouped_by_outcome(sorted(verdicts, key=lambda v: (v.owner, v.host)))
    for count in summary.counts:
        page.line(plain(count_text(count, summary.hosts), "bold"))
        if group := groups.get(count.outcome):
            verdict_table(page, group, with_host=True)
            listed = len({(verdict.host, verdict.owner, verdict.environment) for verdict in group})
            if more := count.environments + count.hosts_alone - listed:
                page.line(
                    f"... and {more:,} more. Narrow it with --owner, --host or --group, "
                    "or raise --limit."
                )
        for reason in count.reasons:
            page.line(reason, indent=2)
        page.line()
    for caveat in caveats(summary):
        page.line(caveat)
