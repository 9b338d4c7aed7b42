import os
import stat
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import (
    FILE,
    client_options,
    selection_options,
    stack_options,
    status_option,
)
from gpufleet_cli.render import inventory
from gpufleet_cli.render.csv_text import as_csv
from gpufleet_cli.render.output import json_text
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import HostSummary, Selection
from gpufleet_proto.verdicts_pb2 import Verdict

_Filters = Mapping[str, Sequence[str]]
# The fields of a Selection that select whole hosts.
_HOST_FILTERS = ("hosts", "groups")


@click.command("export")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["csv", "json"], case_sensitive=False),
    help="By default CSV, unless the file's name ends in .json.",
)
@click.option(
    "--per",
    type=click.Choice(["environment", "gpu", "host"], case_sensitive=False),
    help="What a row of CSV is. By default, an environment's framework on one GPU.",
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
    """Write the inventory as CSV or JSON.

    Filters select as those of `envs` do. With --per host or gpu they take a host whole, as those of
    `hosts` do. In CSV, an apostrophe goes before any text that a spreadsheet would take for a
    formula.
    """
    output = None if output == Path("-") else output
    if as_json and file_format == "csv":
        raise InputError("Give either --json or --format csv.")
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(
            f"It writes CSV, which spreadsheets open. Name the file {output.stem}.csv."
        )
    is_named_json = bool(output and output.suffix.lower() == ".json")
    if as_json or file_format == "json" or (is_named_json and not file_format):
        if per:
            raise InputError("--per is for CSV. JSON always has both hosts and verdicts.")
        hosts, verdicts = _hosts_and_verdicts(token, selection)
        content = f"{json_text(hosts=hosts, verdicts=verdicts)}\n".encode()
    else:
        # Without a byte order mark Excel reads the system's own code page, but a program would
        # take the mark for part of the first heading.
        encoding = "utf-8-sig" if output or _prints_to_a_file() else "utf-8"
        content = as_csv(*_table(token, per, selection)).encode(encoding)
    if output:
        output.write_bytes(content)
    else:
        click.echo(content, nl=False)


def _prints_to_a_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


def _table(token: str | None, per: str | None, selection: _Filters) -> inventory.Table:
    if per in ("host", "gpu"):
        hosts = ask(token, "ListHosts", Selection(**selection))
        return inventory.per_host(hosts) if per == "host" else inventory.per_gpu(hosts)
    is_narrowed = any(values for part, values in selection.items() if part not in _HOST_FILTERS)
    hosts, verdicts = _hosts_and_verdicts(token, selection)
    return inventory.per_verdict(hosts, verdicts, with_every_gpu=not is_narrowed)


def _hosts_and_verdicts(
    token: str | None, selection: _Filters
) -> tuple[list[HostSummary], list[Verdict]]:
    """Return the selected verdicts and their hosts, whatever each host's own status."""
    verdicts = ask(token, "ListVerdicts", Selection(**selection))
    scope = Selection(hosts=selection["hosts"], groups=selection["groups"])
    host_ids = {verdict.host_id for verdict in verdicts}
    return [host for host in ask(token, "ListHosts", scope) if host.id in host_ids], verdicts
