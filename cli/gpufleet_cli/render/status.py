"""Prints what needs attention."""

import shutil
import sys

import click
from rich.cells import cell_len, set_cell_size

from gpufleet_proto import status_text
from gpufleet_proto.fleet_pb2 import StatusReply
from gpufleet_proto.text import printable

_COLOURS = dict.fromkeys(("gpu", "alert", "environment"), "red") | {"unknown": "magenta"}


def show_status(status: StatusReply, in_full: bool) -> None:
    """Print it unwrapped, so that commands can be pasted. In a small window, summaries are cut."""
    labels = [f"[{status_text.KINDS.get(item.kind, item.kind)}]" for item in status.items]
    summaries = [
        printable(f"{label} {status_text.hosts_text(item)}: {item.summary}")
        for label, item in zip(labels, status.items, strict=True)
    ]
    steps = [printable(f"  {item.next_step}") for item in status.items]
    headline, footnote = status_text.headline(status), status_text.footnote(status)
    width, height = shutil.get_terminal_size()
    rows = sum(-(-cell_len(line) // width) for line in (headline, *summaries, *steps, footnote))
    if sys.stdout.isatty() and not in_full and rows >= height:
        summaries = [_cut(summary, width) for summary in summaries]
    lines = [click.style(headline, bold=True)]
    for item, label, summary, step in zip(status.items, labels, summaries, steps, strict=True):
        colour = _COLOURS.get(item.kind, "yellow")
        lines.append(click.style(printable(label), colour, bold=True) + summary[len(label) :])
        lines.append(_with_commands(step))
    click.echo("\n".join([*lines, _with_commands(printable(footnote))]))


def _cut(line: str, width: int) -> str:
    return line if cell_len(line) <= width else f"{set_cell_size(line, width - 3)}..."


def _with_commands(text: str) -> str:
    parts = enumerate(text.split("`"))
    return "".join(click.style(part, "cyan") if at % 2 else part for at, part in parts)
