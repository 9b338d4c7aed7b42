import re
from collections.abc import Sequence

import click

from gpufleet._internal.inputs.stack_files import package_lines
from gpufleet._internal.inputs.values import parse_size
from gpufleet._internal.queries import LIMIT
from gpufleet._internal.rpc import ask
from gpufleet_cli.exit_status import FINE, NOT_JUDGED
from gpufleet_cli.parsing.options import (
    TEXT,
    Parsed,
    client_options,
    gpu_option,
    host_options,
    package_options,
    repeated,
)
from gpufleet_cli.parsing.unused_flags import StrictCommand
from gpufleet_cli.render.find import show_free_gpus
from gpufleet_cli.render.output import print_json
from gpufleet_proto.as_json import as_plain
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import FindRequest, Selection


def _packages(words: Sequence[str]) -> list[str]:
    """Return the package specs, joining a lone version or operator to the word before it."""
    packages: list[str] = []
    for word in words:
        if re.search(r"\.(txt|in|ya?ml|lock)$", word, re.IGNORECASE):
            raise InputError(f"'{word}' looks like a file. Put -r before it.")
        if packages and (re.match(r"v?\d+\.|[<>=~!]", word) or packages[-1][-1:] in "<>="):
            packages[-1] += f" {word}"
        else:
            packages.append(word)
    return packages


@click.command("find", cls=StrictCommand)
@click.argument("named", metavar="[PACKAGE]...", nargs=-1, type=TEXT)
@package_options("As pip takes them.", "Packages from a requirements file.")
@click.option("--python", type=TEXT, help="The job's Python, such as 3.11.")
@click.option(
    "--memory", "--free", type=Parsed("size", parse_size), help="Free on each GPU, such as 16G."
)
@click.option("--count", type=click.IntRange(1, 64), default=1, help="This many GPUs on one host.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=LIMIT, show_default=True)
@host_options
@gpu_option
@repeated(
    "--version", "versions", metavar="RANGE", help="Such as 'driver>=550' or 'capability>=8'."
)
@client_options
def command(
    named: Sequence[str],
    packages: Sequence[str],
    requirements: Sequence[str],
    python: str | None,
    memory: int | None,
    count: int,
    limit: int,
    token: str | None,
    as_json: bool,
    **selection: Sequence[str],
) -> int:
    """List the GPUs that are idle now, have the memory, and would run these packages.

    The packages are judged as if pip had put them in a new environment on each host. It exits
    with 4 if a part of the job could not be judged.
    """
    request = FindRequest(
        selection=Selection(**selection),
        **vars(package_lines([*_packages(named), *packages], requirements)),
        python=python,
        free_bytes=memory,
        count=count,
        limit=limit,
    )
    (reply,) = ask(token, "Find", request)
    if as_json:
        print_json(**as_plain(reply))
    else:
        show_free_gpus(reply, memory or 0)
    return NOT_JUDGED if reply.doubts else FINE
