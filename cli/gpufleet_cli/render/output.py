"""Printing that needs no library: JSON, and plain lines."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from gpufleet_proto.as_json import as_plain
from gpufleet_proto.text import printable

# Indenting takes Python's slow encoder, and no one reads that much.
_MAX_INDENTED = 1000


def json_text(**content: object) -> str:
    is_long = any(isinstance(v, list) and len(v) > _MAX_INDENTED for v in content.values())
    return json.dumps(as_plain(content), indent=None if is_long else 2)


def print_json(**content: object) -> None:
    click.echo(json_text(**content))


def print_result(as_json: bool, show: Callable[..., None], **content: object) -> None:
    """Print `content` as JSON, or else pass its values to `show`."""
    if as_json:
        print_json(**content)
    else:
        show(*content.values())


def say(line: str) -> None:
    click.echo(printable(line))


def local_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(min(max(seconds, 0), 1 << 34)))


def ago(seconds: int) -> str:
    age = max(0, time.time() - seconds)
    for length, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if age >= length:
            return f"{age // length:.0f} {unit} ago"
    return "now"


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows what is being read, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _subject: None
        return
    try:
        yield lambda subject: print(
            f"\rReading {printable(subject)[-65:]:65}", end="", file=sys.stderr, flush=True
        )
    finally:
        # Spaces, since an older Windows console shows escape codes as they are.
        print(f"\r{'':73}\r", end="", file=sys.stderr, flush=True)
