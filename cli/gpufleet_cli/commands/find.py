import os
import re
from collections.abc import Sequence
from functools import partial

import click

from gpufleet._internal.inputs.stack_files import read_packages, split_choices
from gpufleet._internal.progress import progress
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
from gpufleet_common.values import parse_size
from gpufleet_compat.questions import projects
from gpufleet_compat.questions.queries import LIMIT
from gpufleet_proto.as_json import as_plain
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import FindRequest, Selection


def _is_path(word: str) -> bool:
    """Tell a project from a package. As in pip, a folder must look like a path: ./torch."""
    path = split_choices(word)[0]
    if re.search(r"://|\s@|^-.|\.whl$", path):
        return False
    looks_like_one = re.search(r"^[.-]|[/\\]|\.(txt|in|ya?ml|lock|toml|json)$", path, re.IGNORECASE)
    return bool(looks_like_one) or os.path.isfile(path)


def _packages(words: Sequence[str]) -> list[str]:
    """Return the package specs, joining a lone version or operator to the word before it."""
    packages: list[str] = []
    for word in words:
        if packages and (re.match(r"v?\d+\.|[<>=~!]", word) or packages[-1][-1:] in "<>="):
            packages[-1] += f" {word}"
        else:
            packages.append(word)
    return packages


@click.command("find", cls=StrictCommand)
@click.argument("named", metavar="[PACKAGE | PATH]...", nargs=-1)
@package_options("As pip takes them.", "Packages from a project's folder or file.")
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

    The packages are judged as if pip had put them in a new environment on each host. A PATH
    is a project's folder, such as ".", or one of its files. If the project runs nowhere, the answer
    is the smallest edit that would let it.

    It exits with 4 if a part of the job could not be judged.
    """
    request = FindRequest(
        selection=Selection(**selection),
        python=python,
        free_bytes=memory,
        count=count,
        limit=limit,
    )
    typed = _packages([TEXT(word) for word in named if not _is_path(word)])
    texts = read_packages([*typed, *packages], [*filter(_is_path, named), *requirements])
    try:
        # For a project it may ask many times, to try edits.
        with progress("Trying the packages"):
            reply = projects.find(partial(ask, token), request, texts)
    except InputError as error:
        hints = [f"For the folder, write ./{word}." for word in typed if os.path.isdir(word)]
        raise InputError(" ".join([str(error), *hints[:1]])) from None
    if as_json:
        print_json(**as_plain(reply))
    else:
        show_free_gpus(reply, memory or 0)
    return NOT_JUDGED if reply.doubts else FINE
