"""Judges this machine as apt will leave it."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from gpufleet._internal.settings import default_dir
from gpufleet_cli.apt.edits import NVIDIA_PACKAGES, edits_from
from gpufleet_cli.apt.installation import REFUSAL
from gpufleet_cli.apt.protocol import read_transaction
from gpufleet_cli.parsing.options import FOLDER, scope_options
from gpufleet_cli.parsing.settings import config_option, setting


@click.command()
@click.option("--refuse", is_flag=True)
@setting("--scan", multiple=True, type=click.Path(readable=False))
@setting("--state-dir", type=FOLDER)
@scope_options
@config_option
def check(
    refuse: bool,
    scan: Sequence[str],
    state_dir: Path | None,
    exclude: Sequence[str],
    host_root: str,
) -> int:
    transaction = read_transaction(sys.stdin.buffer, NVIDIA_PACKAGES)
    if transaction.before == transaction.after:
        return 0
    # Most of apt's runs end above, and skip these slow imports.
    from gpufleet._internal.local_scan import read_agent_snapshot, scope_of
    from gpufleet_cli.render.plans import show_effects
    from gpufleet_compat.diff.snapshots import JudgedSnapshot
    from gpufleet_compat.model.versions import prefix_matches
    from gpufleet_compat.what_if.edits import WhatIf
    from gpufleet_compat.what_if.summary import status_of, summary_of

    state_dir = state_dir or default_dir("agent")
    snapshot = read_agent_snapshot(scope_of(scan, exclude, host_root), state_dir)
    edits = edits_from(transaction, snapshot.driver)
    if not edits:
        return 0
    what_if = WhatIf(edits)
    prediction = what_if.predict(JudgedSnapshot(snapshot))
    summary = summary_of(what_if, snapshot, prediction)
    if any(gap.path == str(state_dir) for gap in snapshot.not_scanned):
        summary.doubts.append(f"What the agent knows of past jobs, in {state_dir}, was not read.")
    click.echo("gpufleet: ", nl=False)
    show_effects(summary, prediction.verdicts)
    if refuse and status_of(summary) == "broken" and os.environ.get("GPUFLEET_APT_HOOK") != "warn":
        click.echo(
            "gpufleet stops apt here. To go ahead all the same, "
            "run apt with GPUFLEET_APT_HOOK=warn."
        )
        return REFUSAL
    loaded = snapshot.driver.module_version or snapshot.driver.library_version
    if loaded and any(edit.driver and not prefix_matches(edit.driver, loaded) for edit in edits):
        click.echo("No new GPU job will start between this upgrade and the next restart.")
    return 0
