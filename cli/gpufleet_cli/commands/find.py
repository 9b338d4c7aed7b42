import re
from collections.abc import Sequence

import click
from gpufleet._internal.inputs.stack_files import package_lines
from gpufleet._internal.rpc import ask

from gpufleet_cli.exit_status import FINE, NOT_JUDGED
from gpufleet_cli.parsing.options import TEXT, Parsed, client_options, place_options
from gpufleet_cli.parsing.strict_command import StrictCommand
from gpufleet_cli.render.find import show_free_gpus
from gpufleet_cli.render.output import print_json
from gpufleet_proto.as_json import as_json as as_json_object
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import FindRequest, Selection

_MAX_BARE_GIBIBYTES = 400


def _bytes(text: str) -> int:
    """Cards are sold in GB and hold that many GiB, so both mean the latter."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?(?:([mgt])(?:i?b)?)?", text.strip().lower())
    if not match:
        raise InputError(f"'{text}' is not an amount of memory. Write it like 16G or 500M.")
    if not match[2] and float(match[1]) > _MAX_BARE_GIBIBYTES:
        raise InputError(f"Give '{text}' a unit, such as {match[1]}M.")
    return int(float(match[1]) * 1024 ** ("mgt".index(match[2] or "g") + 2))


def _packages(words: Sequence[str]) -> list[str]:
    """A version that stands alone belongs to the word before it."""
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
@click.option("--packages", "--package", "-p", multiple=True, type=TEXT, help="As pip takes them.")
@click.option(
    "--requirements", "-r", multiple=True, metavar="FILE", help="Packages from a requirements file."
)
@click.option("--python", type=TEXT, help="The job's Python, such as 3.11.")
@click.option(
    "--memory", "--free", type=Parsed("size", _bytes), help="Free on each GPU, such as 16G."
)
@click.option("--count", type=click.IntRange(1, 64), default=1, help="This many GPUs on one host.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True)
@place_options
@click.option(
    "--gpu",
    "gpus",
    multiple=True,
    type=TEXT,
    help="Only this model: part of its name, or '=RTX 3060' for that model alone.",
)
@click.option(
    "--version",
    "versions",
    multiple=True,
    type=TEXT,
    metavar="RANGE",
    help="Such as 'driver>=550' or 'capability>=8'.",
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
    (found,) = ask(token, "Find", request)
    if as_json:
        print_json(**as_json_object(found))
    else:
        show_free_gpus(found, memory or 0)
    return NOT_JUDGED if found.doubts else FINE
