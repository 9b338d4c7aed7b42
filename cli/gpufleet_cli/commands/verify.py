from collections.abc import Sequence

import click

from gpufleet._internal.local_scan import read_this_machine
from gpufleet._internal.progress import progress
from gpufleet_cli.exit_status import exit_status
from gpufleet_cli.outside_images import outside_images
from gpufleet_cli.parsing.options import DURATION, json_option, scope_options
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.render.output import print_json
from gpufleet_cli.render.verify import show_runs
from gpufleet_cli.verify.runner import Run, chosen_environment, has_kernel, run_subject
from gpufleet_cli.verify.subjects import Subject, subjects_of
from gpufleet_common.work import in_steps
from gpufleet_compat.judge.snapshot import judge


@click.command("verify")
@click.argument("path")
@click.option("--timeout", type=DURATION, default="5m", show_default=True, help="For each package.")
@scope_options
@config_option
@json_option
def command(
    path: str, timeout: float, exclude: Sequence[str], host_root: str, as_json: bool
) -> int:
    """Really run the environment at PATH, as you, and compare with its verdict.

    It activates the environment, imports each GPU package and add-on in a process of its own,
    and runs a small kernel in each that it knows. It exits with 1 if a run fails, or silently uses
    the CPU, or else with 4 if something was neither judged nor run.
    """
    with progress("Reading this machine", quiet_seconds=0):
        snapshot = outside_images(read_this_machine([path], exclude, host_root), path)
    environment = chosen_environment(snapshot, path)
    verdicts = [verdict for verdict in judge(snapshot) if verdict.environment == environment.path]
    subjects = list(subjects_of(snapshot, environment, verdicts))
    with progress("Running"):
        runs = [run_subject(environment, s, timeout) for s in in_steps(subjects, "Ran {} packages")]
    if as_json:
        print_json(runs=[vars(run) for run in runs], verdicts=verdicts)
    else:
        show_runs(runs, verdicts)
    statuses = list(map(_status_after, runs, subjects))
    # What was not run keeps its verdict, but is not verified.
    were_run = {run.framework for run in runs}
    not_run = [verdict.status for verdict in verdicts if verdict.framework not in were_run]
    return exit_status([*statuses, *not_run, "unknown"] if not_run or not runs else statuses)


def _status_after(run: Run, subject: Subject) -> str:
    """Return the status after a run. The verdict stands for whatever the run did not try."""
    if run.is_broken:
        return "broken"
    if run.outcome == "imported":
        is_untried = not (run.distribution or has_kernel(run.framework))
        return "unknown" if is_untried and run.verdict != "broken" else run.verdict
    if run.outcome == "gpu":
        tried_all = len(run.devices) >= len(subject.verdicts)
        is_refuted = run.agrees is False or run.verdict != "broken"
        return "ok" if tried_all and is_refuted else run.verdict
    return "unknown" if run.verdict == "unknown" else "ok"
