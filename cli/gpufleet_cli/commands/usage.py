from collections.abc import Sequence
from pathlib import Path

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import (
    FILE,
    TEXT,
    client_options,
    gpu_option,
    host_options,
    repeated,
)
from gpufleet_cli.render.csv_file import write_csv
from gpufleet_cli.render.csv_text import as_csv
from gpufleet_cli.render.output import print_json
from gpufleet_cli.render.usage import as_table, show_usage
from gpufleet_proto.as_json import as_json as as_dictionary
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Selection, UsageRequest


@click.command("usage")
@click.option(
    "--by",
    type=click.Choice(["user", "host", "group", "model"], case_sensitive=False),
    default="user",
    show_default=True,
    help="What a row is.",
)
@click.option("--since", type=TEXT, help="The first day: a date, or such as 7d. By default, 30d.")
@click.option("--until", type=TEXT, help="The last day. By default, today.")
@click.option("--month", type=TEXT, help="A calendar month: last, this, or such as 2026-03.")
@host_options
@repeated("--user", "--owner", "users", help="Only this user's jobs.")
@gpu_option
@click.option("--timeline", is_flag=True, help="Give the totals of each day, or of each week.")
@click.option("--csv", "is_csv", is_flag=True, help="Print CSV.")
@click.option("-o", "--output", type=FILE, help="Write CSV to this file.")
@client_options
def command(
    hosts: Sequence[str],
    groups: Sequence[str],
    users: Sequence[str],
    gpus: Sequence[str],
    timeline: bool,
    is_csv: bool,
    output: Path | None,
    token: str | None,
    as_json: bool,
    **period_and_subject: str | None,
) -> None:
    """Show GPU-hours: busy, held but idle, free and not observed, with energy.

    A period is made of whole days, in UTC. For last month: gpufleet usage --month last
    """
    if as_json and (is_csv or output):
        raise InputError("Give either --json, or --csv and --output.")
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods", ".json"):
        raise InputError(f"It writes CSV. Name the file {output.stem}.csv.")
    request = UsageRequest(
        selection=Selection(hosts=hosts, groups=groups, owners=users, gpus=gpus),
        with_timeline=timeline,
        **period_and_subject,
    )
    (reply,) = ask(token, "Usage", request)
    if as_json:
        print_json(**as_dictionary(reply))
    elif is_csv or output:
        write_csv(as_csv(*as_table(reply, timeline)), output)
    else:
        show_usage(reply, timeline)
