import sys
from collections.abc import Sequence
from pathlib import Path

import click

from gpufleet._internal.inputs.text_files import read_text
from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import TEXT, client_options, gpu_option, host_options
from gpufleet_cli.render.output import print_json, say
from gpufleet_cli.render.register import show_import, show_register
from gpufleet_proto.as_json import as_json as as_dictionary
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import ImportColumnsRequest, RegisterRequest, Selection
from gpufleet_proto.text import counted, printable

_MAX_FILE_BYTES = 4 << 20


@click.command("register")
@click.argument("search", type=TEXT, default="", metavar="[SEARCH]")
@click.option("--all", "with_past", is_flag=True, help="Also retired hosts and removed cards.")
@host_options
@gpu_option
@click.option("--import", "file", metavar="FILE", help="Take your own columns from this CSV.")
@click.option("--key", type=TEXT, help="The heading of its column that names a host or card.")
@click.option("--yes", "-y", is_flag=True, help="Save the import without asking.")
@client_options
def command(
    search: str,
    with_past: bool,
    file: str | None,
    key: str | None,
    yes: bool,
    token: str | None,
    as_json: bool,
    **selection: Sequence[str],
) -> None:
    """List the computers and cards that the lab owns, and where they are.

    SEARCH is part of a serial, UUID, asset tag, name, model or one of your own cells. It also finds
    retired hosts and removed cards, and shows where each card has been.

    --import shows what would change, and asks. With no terminal and no --yes it saves nothing.
    """
    if file is not None:
        if search or with_past or any(selection.values()):
            raise InputError("--import takes the whole file. Leave out the search and the filters.")
        _import(token, file, key, yes, as_json)
        return
    if key or yes:
        raise InputError("--key and --yes go with --import FILE.")
    request = RegisterRequest(selection=Selection(**selection), search=search, all=with_past)
    hosts = ask(token, "Register", request)
    if as_json:
        print_json(hosts=hosts)
    else:
        show_register(hosts, with_history=bool(search))


def _import(token: str | None, file: str, key: str | None, yes: bool, as_json: bool) -> None:
    if Path(file).suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{file} is a workbook. Save its sheet as CSV, and give that file.")
    text = read_text(file, _MAX_FILE_BYTES)
    request = ImportColumnsRequest(
        csv=text, key=key, save=yes, file_name=printable(Path(file).name)
    )
    (reply,) = ask(token, "ImportColumns", request)
    if as_json:
        print_json(**as_dictionary(reply))
        return
    show_import(reply)
    can_ask = file != "-" and sys.stdin.isatty() and sys.stdout.isatty()
    if reply.edits and not yes and can_ask and click.confirm("Save these changes?"):
        request.save = True
        (reply,) = ask(token, "ImportColumns", request)
    if not reply.edits:
        say("There is nothing to change.")
    elif reply.saved:
        say(f"Saved {counted(sum(len(edit.changes) for edit in reply.edits), 'change')}.")
    else:
        say("Nothing was saved. To save without being asked, add --yes.")
