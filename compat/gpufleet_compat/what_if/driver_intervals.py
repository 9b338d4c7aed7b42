"""What every other driver would do to one environment, worked out once and then looked up."""

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.what_if.edits import HOST, Edited, Prediction
from gpufleet_compat.what_if.safe_drivers import Trial, driver_fails, try_branches
from gpufleet_proto.driver_intervals_pb2 import DriverIntervals

# In place of the environment's path, so that environments that fare alike give equal bytes.
ENVIRONMENT = "environment"


def driver_intervals(before: JudgedSnapshot) -> DriverIntervals:
    """Return the outcome of every driver, for a Snapshot with one environment or none."""
    stored = DriverIntervals(driver_fails=driver_fails(before.snapshot))
    for branch, trial in try_branches(before, Edited(before.snapshot)).items():
        reasons = {ENVIRONMENT if path else HOST: why for path, why in trial.not_judged.items()}
        stored.safe.add(branches=[branch], working_count=trial.working_count, not_judged=reasons)
    return stored


def prediction_in(stored: DriverIntervals, driver: str) -> Prediction | None:
    """Return in brief what installing a driver would do, or None if that has to be judged."""
    return None


def trials_in(stored: DriverIntervals) -> dict[int, Trial]:
    """Return what `try_branches` gives with no other change."""
    trials = {
        branch: Trial(safe.working_count, dict(safe.not_judged))
        for safe in stored.safe
        for branch in safe.branches
    }
    return dict(sorted(trials.items()))
