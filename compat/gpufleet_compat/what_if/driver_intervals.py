"""What every other driver would do to one environment, worked out once and then looked up."""

from bisect import bisect_right
from collections.abc import Mapping
from copy import deepcopy

from gpufleet_compat.catalogue.driver_sweep import ANY_DRIVER, MAX_INTERVALS, position_of
from gpufleet_compat.described.description import NONE
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.cache_key import without_environments
from gpufleet_compat.judge.snapshot import judge_environment
from gpufleet_compat.what_if.driver_edits import change_driver
from gpufleet_compat.what_if.driver_outcomes import OtherDrivers, Replayed, naming
from gpufleet_compat.what_if.edits import HOST, Prediction
from gpufleet_compat.what_if.safe_drivers import Trial, driver_fails, safe_outcomes
from gpufleet_proto.driver_intervals_pb2 import DriverIntervals
from gpufleet_proto.facts_pb2 import Environment, Snapshot
from gpufleet_proto.images import add_environment
from gpufleet_proto.verdicts_pb2 import Verdict

# In place of the environment's path, so that environments that fare alike give equal bytes.
ENVIRONMENT = "environment"


def driver_intervals(before: JudgedSnapshot) -> DriverIntervals:
    """Return the outcome of every driver, for a Snapshot with one environment or none."""
    return _judged(before.snapshot)[1]


def judge_with_intervals(
    host: Snapshot, environment: Environment
) -> tuple[list[Verdict], DriverIntervals]:
    """Return what `judge_environment` and `driver_intervals` do, with one replay of the loader."""
    snapshot = without_environments(host)
    add_environment(snapshot, environment)
    now, stored = _judged(snapshot)
    # The intervals leave running containers out.
    if now.snapshot is not snapshot:
        return judge_environment(host, environment), stored
    return [verdict for verdict in now.verdicts if verdict.HasField("environment")], stored


def prediction_in(stored: DriverIntervals, driver: str) -> Prediction | None:
    """Return in brief what installing a driver would do, or None if that has to be judged."""
    if driver == NONE or not stored.intervals:
        return None
    after = bisect_right(stored.intervals, position_of(driver), key=lambda i: position_of(i.first))
    interval = deepcopy(stored.intervals[after - 1])
    for verdict in interval.verdicts:
        for finding in verdict.findings:
            finding.summary = finding.summary.replace(ANY_DRIVER, driver)
    applies = stored.has_gpu and driver != stored.installed
    return Prediction(applies, list(interval.verdicts), naming(driver, interval.not_judged), set())


def trials_in(stored: DriverIntervals) -> dict[int, Trial]:
    """Return what `try_branches` gives with no other change."""
    return {
        branch: Trial(safe.working_count, naming(str(branch), safe.not_judged))
        for safe in stored.safe
        for branch in safe.branches
    }


def _judged(snapshot: Snapshot) -> tuple[JudgedSnapshot, DriverIntervals]:
    replayed = Replayed(snapshot)
    now = replayed.judged_on(replayed.gpus)
    others = OtherDrivers(now, replayed)
    stored = DriverIntervals(
        has_gpu=bool(snapshot.gpus),
        installed=_already_installed(snapshot),
        driver_fails=driver_fails(snapshot),
    )
    last = None
    for outcome in others.outcomes if len(others.outcomes) < MAX_INTERVALS else ():
        verdicts = [*outcome.verdicts, *outcome.left_broken]
        brief = list(map(in_brief, verdicts)), _without_paths(outcome.not_judged)
        if brief != last:
            stored.intervals.add(first=outcome.first, verdicts=brief[0], not_judged=brief[1])
        last = brief
    earlier = None
    for outcome, branches in safe_outcomes(others.with_new_cdi_specs):
        trial = Trial(outcome.working_count, _without_paths(outcome.not_judged))
        if trial != earlier:
            stored.safe.add(working_count=trial.working_count, not_judged=trial.not_judged)
        earlier = trial
        stored.safe[-1].branches.extend(branches)
    return now, stored


def _already_installed(snapshot: Snapshot) -> str:
    """Return the driver's version, if installing it again would change no fact."""
    version = snapshot.driver.library_version
    # A new driver has no folder, which saves the copy for what an agent reports.
    if not version or snapshot.driver.library_folder:
        return ""
    again = deepcopy(snapshot)
    change_driver(again, version, "")
    return version if again == snapshot else ""


def in_brief(verdict: Verdict) -> Verdict:
    """Return what a table of a plan shows."""
    brief = Verdict(
        environment=ENVIRONMENT if verdict.environment else None,
        framework=verdict.framework or None,
        version=verdict.version or None,
        cuda_version=verdict.cuda_version or None,
        cudnn_version=verdict.cudnn_version or None,
        gpu=verdict.gpu or None,
        gpu_id=verdict.gpu_id or None,
        image=verdict.image or None,
        status=verdict.status,
        was=verdict.was,
    )
    for found in verdict.findings:
        brief.findings.add(
            status=found.status,
            cause=found.cause,
            component=found.component or None,
            distribution=found.distribution or None,
            summary=found.summary,
        )
    return brief


def _without_paths(reasons: Mapping[str, str]) -> dict[str, str]:
    return {ENVIRONMENT if path else HOST: reason for path, reason in reasons.items()}
