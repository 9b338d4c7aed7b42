import glob
import os
import sys
from contextlib import nullcontext

import click

from gpufleet._internal.inputs.log_files import read_log
from gpufleet._internal.inputs.text_files import name_of, opened
from gpufleet._internal.progress import progress
from gpufleet_agent.system import runtime
from gpufleet_cli.parsing.options import json_option
from gpufleet_cli.render.output import print_json
from gpufleet_compat.explanation import explain
from gpufleet_proto.errors import InputError


@click.command("explain")
@click.argument("file", default="-")
@json_option
def command(file: str, as_json: bool) -> None:
    """Say what the errors in a log mean: what ended the program, then side issues.

    It reads FILE, or standard input. The log may be of TensorFlow, PyTorch, JAX, their add-ons,
    a container runtime, nvidia-smi or the kernel, or a saved notebook.
    """
    if file == "-" and sys.stdin.isatty():
        click.echo(f"Paste the log, then press {runtime.END_OF_INPUT}.", err=True)
    file = _expand_wildcards(file)
    # Someone may be typing, or a job may be printing to the same terminal.
    showing = nullcontext() if file == "-" else progress(f"Reading {file}")
    with opened(file) as stream, showing:
        findings = explain(read_log(stream, name_of(file)))
    if as_json:
        print_json(findings=findings)
    else:
        from gpufleet_cli.render.verdicts import show_log_findings

        show_log_findings(findings)


def _expand_wildcards(file: str) -> str:
    """Return the one file that the pattern matches. cmd and PowerShell do not expand it."""
    matches = [] if os.path.exists(file) else sorted(glob.glob(file))
    if len(matches) > 1:
        raise InputError(f"{file} matches {len(matches)} files, such as {matches[0]}. Name one.")
    return matches[0] if matches else file
