"""What a change would do."""

from collections import Counter
from collections.abc import Sequence

from gpufleet_cli.render.output import counted
from gpufleet_cli.render.page import Page, plain
from gpufleet_cli.render.verdicts import verdict_table
from gpufleet_compat import nvidia
from gpufleet_compat.versions import agree
from gpufleet_compat.vocabulary import OUTCOMES, outcome_of
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.fleet_pb2 import Edit, HostPlan, Unlisted
from gpufleet_proto.verdicts_pb2 import Verdict

_MAX_REASONS = 10
_MAX_OWNERS = 40


def show_effects(verdicts: Sequence[Verdict], host_count: int, unlisted: Unlisted) -> None:
    page = Page()
    if not verdicts:
        page.line(f"No verdict would change, on {counted(host_count, 'host')}.")
    _effects(page, verdicts, unlisted)


def _effects(page: Page, verdicts: Sequence[Verdict], unlisted: Unlisted) -> None:
    groups: dict[str, list[Verdict]] = {outcome: [] for outcome in OUTCOMES}
    for verdict in sorted(verdicts, key=lambda one: (one.owner, one.host)):
        groups[outcome_of(verdict)].append(verdict)
    for outcome, group in groups.items():
        if not group:
            continue
        rest = unlisted.tallies[outcome]
        page.line(plain(f"Would {outcome} {_tally(group, rest)}", "bold"))
        verdict_table(page, group, with_host=True)
        if more := sum(rest.environments_by_owner.values()) + rest.hosts_with_no_environment:
            page.line(
                f"... and {more:,} more. Narrow it with --owner, --host or --group, "
                "or raise --limit."
            )
        reasons = dict.fromkeys(one.findings[0].summary for one in group if one.status != "ok")
        for reason in list(reasons)[:_MAX_REASONS]:
            page.line(reason, indent=2)
        page.line()


def _tally(verdicts: Sequence[Verdict], rest: Unlisted.Tally) -> str:
    """Such as "3 environments: user1 2, user2 1"."""
    subjects = {(one.owner, one.host, one.environment) for one in verdicts}
    owners = Counter(owner for owner, _, environment in sorted(subjects) if environment)
    bare_hosts = len(subjects) - owners.total() + rest.hosts_with_no_environment
    owners.update(dict(sorted(rest.environments_by_owner.items())))
    named = owners.items() if len(owners) <= _MAX_OWNERS else owners.most_common(_MAX_OWNERS)
    each = ", ".join(f"{owner} {count}" for owner, count in named)
    each += f", and {counted(len(owners) - len(named), 'other owner')}" * (len(owners) > len(named))
    parts = [f"{counted(owners.total(), 'environment')}: {each}"] if owners else []
    if bare_hosts:
        parts.append(f"{counted(bare_hosts, 'host')} with no environment")
    return "; and ".join(parts)


def show_branches(plans: Sequence[HostPlan], best: int | None, suited: int) -> None:
    page = Page()
    if not plans:
        page.line("No host with a GPU has reported yet.")
        return
    rows = (
        [
            plan.host,
            plan.driver_version or "none",
            nvidia.branch_ranges(plan.safe_branches) or "none",
        ]
        for plan in plans
    )
    page.table(["Host", "Driver", "Branches that break nothing"], rows)
    if best:
        page.line()
        page.line(
            f"Branch {best} is the newest that suits the most: "
            f"{suited} of {counted(len(plans), 'host')} with a GPU."
        )


def show_pending(
    edits: Sequence[Edit], snapshot: Snapshot, verdicts: Sequence[Verdict], *, refuses: bool
) -> None:
    page = Page()
    pending = [
        f"{field.name.replace('_', ' ')} {value}"
        for edit in edits
        for field, value in edit.ListFields()
    ]
    page.line(
        plain("gpufleet", "bold"),
        f": pending {', '.join(pending)}.",
        "" if verdicts else " No verdict would change.",
    )
    _effects(page, verdicts, Unlisted())
    loaded = snapshot.driver.module_version or snapshot.driver.library_version
    if refuses:
        page.line(
            "gpufleet stops apt here. To go ahead all the same, "
            "run apt with GPUFLEET_APT_HOOK=warn."
        )
    elif loaded and any(edit.driver and not agree(edit.driver, loaded) for edit in edits):
        page.line("No new GPU job will start between this upgrade and the next restart.")
