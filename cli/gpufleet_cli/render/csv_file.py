"""Writes CSV in the encoding that its reader needs."""

import os
import stat
import sys
from pathlib import Path

import click


def write_csv(text: str, output: Path | None) -> None:
    """Write to a file, or else to standard output."""
    # Without a byte order mark Excel reads the system's own code page, but a program would take
    # the mark for part of the first heading.
    if output and output != Path("-"):
        output.write_bytes(text.encode("utf-8-sig"))
    else:
        click.echo(text.encode("utf-8-sig" if prints_to_a_file() else "utf-8"), nl=False)


def prints_to_a_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False
