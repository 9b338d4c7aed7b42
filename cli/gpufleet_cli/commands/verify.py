from collections.abc import Sequence

import click

from gpufleet._internal.local_scan import read_this_machine
from gpufleet_cli.exit_status import exit_status
from gpufleet_cli.parsing.options import DURATION, json_option, scope_options
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.render.output import print_json, progress
from gpufleet_cli.render.verify import show_runs
from gpufleet_cli.verify.runner import Run, can_run, chosen_environment, run_framework
from gpufleet_compat.judge.snapshot import judge
from gpufleet_proto.verdicts_pb2 import Verdict


@click.command("verify")
@click.argument("path")
@click.option(
    "--timeout", type=DURATION, default="5m", show_default=True, help="For each framework."
)
@scope_options
@config_option
@json_option
def command(
    path: str, timeout: float, exclude: Sequence[str], host_root: str, as_json: bool
) -> int:
    """Really run the environment at PATH, as you, and compare with its verdict.

    It activates the environment and runs a small convolution with each of its frameworks, on
    every GPU that the framework lists. It exits with 1 if a run fails, or silently uses the CPU,
    or else with 4 if something was neither judged nor run.
    """
    with progress() as show:
        snapshot = read_this_machine([path], exclude, host_root, show)
    environment = chosen_environment(snapshot, path)
    verdicts = [verdict for verdict in judge(snapshot) if verdict.environment == environment.path]
    by_framework: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        by_framework.setdefault(verdict.framework, []).append(verdict)
    runs = [
        run_framework(environment, per_gpu, timeout)
        for framework, per_gpu in by_framework.items()
        if can_run(framework)
    ]
    if as_json:
        print_json(runs=[vars(run) for run in runs], verdicts=verdicts)
    else:
        show_runs(runs, verdicts)
    statuses = [_status_after(run, by_framework[run.framework]) for run in runs]
    # What was not run keeps its verdict, but is not verified.
    not_run = [verdict.status for verdict in verdicts if not can_run(verdict.framework)]
    return exit_status([*statuses, *not_run, "unknown"] if not_run or not runs else statuses)


def _status_after(run: Run, verdicts: Sequence[Verdict]) -> str:
    """Return the status after a run. The verdict stands for any GPU that it did not use."""
    if run.is_broken:
        return "broken"
    if run.outcome == "gpu":
        return "ok" if len(run.devices) >= len(verdicts) else run.verdict
    return "unknown" if run.verdict == "unknown" else "ok"
