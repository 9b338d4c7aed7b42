from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import click

from gpufleet._internal.progress import progress
from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import (
    FILE,
    client_options,
    selection_options,
    stack_options,
    status_option,
)
from gpufleet_cli.render import inventory, register_table
from gpufleet_cli.render.csv_file import prints_to_a_file, write_csv
from gpufleet_cli.render.csv_text import as_csv
from gpufleet_cli.render.output import json_output, print_json
from gpufleet_cli.render.workbook import as_workbook
from gpufleet_compat.questions.queries import hosts_and_verdicts
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import RegisterRequest, Selection

_Filters = Mapping[str, Sequence[str]]
# The fields of a Selection that select whole hosts.
_HOST_FILTERS = ("hosts", "groups")
_FORMATS = {".json": "json", ".xlsx": "xlsx"}


@click.command("export")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "xlsx", "json"], case_sensitive=False),
    help="By default CSV, unless the file's name ends in .xlsx or .json.",
)
@click.option(
    "--per",
    type=click.Choice(["environment", "gpu", "host"], case_sensitive=False),
    help="What a row is. By default, an environment's framework on one GPU.",
)
@click.option("-o", "--output", type=FILE, help="Write this file, not standard output.")
@selection_options
@status_option
@stack_options
@client_options
def command(
    file_format: str | None,
    per: str | None,
    output: Path | None,
    token: str | None,
    as_json: bool,
    **selection: Sequence[str],
) -> None:
    """Write the inventory as CSV, a workbook or JSON.

    Filters select as those of `envs` do. With --per host or gpu they take a host whole, as those of
    `hosts` do, and the rows have the register's columns. In CSV, an apostrophe goes before any text
    that a spreadsheet would take for a formula, and in a file, before a serial that it would take
    for a number. A workbook (.xlsx) needs neither.
    """
    output = None if output == Path("-") else output
    if as_json and file_format not in (None, "json"):
        raise InputError(f"Give either --json or --format {file_format}.")
    suffix = output.suffix.lower() if output else ""
    file_format = "json" if as_json else file_format or _FORMATS.get(suffix, "csv")
    if output and (suffix in (".xls", ".ods") or (suffix == ".xlsx") != (file_format == "xlsx")):
        name = f"{output.stem}.{file_format}"
        raise InputError(f"It writes CSV or .xlsx, which spreadsheets open. Name the file {name}.")
    if file_format == "xlsx":
        if not output:
            raise InputError("A workbook needs a file. Add --output NAME.xlsx.")
        with progress("Writing the workbook"):
            content = as_workbook(*_table(token, per, selection))
        output.write_bytes(content)
    elif file_format == "json":
        if per:
            raise InputError("--per is for CSV. JSON always has both hosts and verdicts.")
        hosts, verdicts = hosts_and_verdicts(partial(ask, token), Selection(**selection))
        if output:
            with output.open("w", encoding="utf-8", newline="") as file:
                file.writelines(json_output(hosts=hosts, verdicts=verdicts))
        else:
            print_json(hosts=hosts, verdicts=verdicts)
    else:
        with progress("Writing the table"):
            table = _table(token, per, selection)
            if per in ("host", "gpu") and (output or prints_to_a_file()):
                table = register_table.with_digits_kept(table)
            text = as_csv(*table)
        write_csv(text, output)


def _table(token: str | None, per: str | None, selection: _Filters) -> inventory.Table:
    if per in ("host", "gpu"):
        hosts = ask(token, "ListHosts", Selection(**selection))
        scope = Selection(hosts=selection["hosts"], groups=selection["groups"])
        register = ask(token, "Register", RegisterRequest(selection=scope))
        table = register_table.per_host if per == "host" else register_table.per_gpu
        return table(hosts, register)
    is_narrowed = any(values for part, values in selection.items() if part not in _HOST_FILTERS)
    hosts, verdicts = hosts_and_verdicts(partial(ask, token), Selection(**selection))
    return inventory.per_verdict(hosts, verdicts, with_every_gpu=not is_narrowed)
