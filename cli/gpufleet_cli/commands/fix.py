import sys

import click

from gpufleet._internal.local_scan import read_this_machine, scope_of
from gpufleet._internal.progress import progress
from gpufleet_cli.exit_status import BROKEN, FINE, INTERRUPTED, exit_status
from gpufleet_cli.fixing.session import Session
from gpufleet_cli.outside_images import outside_images
from gpufleet_cli.parsing.options import json_option, scope_options
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.render.fix import FixView
from gpufleet_compat.model.repeated_fields import remove_where
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Snapshot


@click.command("fix")
@click.argument("path")
@click.option("--yes", "-y", is_flag=True, help="Go ahead without asking.")
@click.option("--undo", is_flag=True, help="Bring back what was there before the last fix.")
@click.option("--force", is_flag=True, help="Undo although the same files have changed since.")
@scope_options
@config_option
@json_option
def command(
    path: str,
    yes: bool,
    undo: bool,
    force: bool,
    exclude: tuple[str, ...],
    host_root: str,
    as_json: bool,
) -> int:
    """Mend your environment at PATH, with its own installer.

    It shows the steps and asks, lets the installer resolve them, runs them and checks again. With
    no terminal and no --yes it changes nothing. What needs root is only printed.

    It exits with 1 if a step fails or anything is still broken, or else with 4 if anything could
    not be judged. After --undo it exits with 0 if all was put back.
    """
    if force and not undo:
        raise InputError("--force goes only with --undo. To go ahead unasked, give --yes.")

    def read(place: str) -> Snapshot:
        with progress("Reading this machine", quiet_seconds=0):
            snapshot = outside_images(read_this_machine([place], exclude, host_root), place)
        (asked,) = scope_of([place], (), "").paths
        # A conda installation holds other environments.
        if any(one.path == asked for one in snapshot.environments):
            remove_where(snapshot.environments, lambda one: one.path != asked)
        return snapshot

    def agrees(question: str) -> bool:
        has_terminal = bool(sys.stdin and sys.stdin.isatty())
        return yes or (has_terminal and click.confirm(question, err=True))

    snapshot, view = read(path), FixView(as_json=as_json)
    chosen = _one_environment(snapshot, path, is_needed=not undo)
    session = Session(chosen, lambda: read(chosen), view, agrees)
    report = session.undo(force=force) if undo else session.fix(snapshot)
    view.result(report)
    by_outcome = {"undone": FINE, "failed": BROKEN, "interrupted": INTERRUPTED}
    if undo and report.outcome == "not-agreed":
        return BROKEN
    return by_outcome.get(report.outcome, exit_status(v.status for v in report.verdicts))


def _one_environment(snapshot: Snapshot, path: str, *, is_needed: bool) -> str:
    """Return the environment's path. A fix that failed may have left nothing to know it by."""
    found = [environment.path for environment in snapshot.environments]
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} environments, such as {found[0]}. Name one.")
    if is_needed and not found:
        from gpufleet._internal.inputs.stack_files import project_files

        hint = ", and given this folder it judges the project" if project_files(path) else ""
        raise InputError(f"{path} holds no environment. gpufleet check lists yours{hint}.")
    return found[0] if found else scope_of([path], (), "").paths[0]
