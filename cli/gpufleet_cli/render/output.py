"""Printing without Rich, which is slow to import: JSON, and plain lines."""

import json
import sys
import time
from collections.abc import Callable, Iterable

import click

from gpufleet_proto.as_json import as_plain, json_pieces
from gpufleet_proto.text import printable

# Indenting takes Python's slow encoder, and no one reads that much.
_MAX_INDENTED = 1000


def json_output(**content: object) -> Iterable[str]:
    if any(isinstance(value, list) and len(value) > _MAX_INDENTED for value in content.values()):
        return json_pieces(content)
    return [f"{json.dumps(as_plain(content), indent=2)}\n"]


def print_json(**content: object) -> None:
    _write(json_output(**content))


def print_json_list(key: str, lines: list[str]) -> None:
    """Print a list whose items `json_line` has converted, as they came from the server."""
    if len(lines) > _MAX_INDENTED:
        _write(json_pieces({key: lines}, str))
    else:
        print_json(**{key: list(map(json.loads, lines))})


def _write(pieces: Iterable[str]) -> None:
    # click.echo would search it all for colour codes.
    sys.stdout.writelines(pieces)
    sys.stdout.flush()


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
