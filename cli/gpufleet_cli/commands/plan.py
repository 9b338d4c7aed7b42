from collections.abc import Sequence
from typing import Any

import click

from gpufleet_cli.client import ask
from gpufleet_cli.options import TEXT, client_options, selection_options
from gpufleet_cli.render.output import print_json
from gpufleet_cli.render.plans import show_branches, show_effects
from gpufleet_cli.stack_files import pip_lines
from gpufleet_compat import nvidia
from gpufleet_compat.vocabulary import newly_fails
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Edit, HostPlan, PlanRequest, Selection, Unlisted


@click.command("plan")
@click.option("--driver", type=TEXT, help="Install this driver, or the latest of this branch.")
@click.option("--cuda", type=TEXT, help="Install this toolkit as the default.")
@click.option("--remove-cuda", type=TEXT, help="Remove this toolkit. With --cuda, replace it.")
@click.option(
    "--cudnn", type=TEXT, help="Install this cuDNN on the host, over any of the same major."
)
@click.option("--remove-cudnn", type=TEXT, help="Remove the host's cuDNN of this version.")
@click.option("--gpu", type=TEXT, help="Replace every GPU with this model.")
@click.option(
    "--packages",
    "--package",
    "-p",
    multiple=True,
    type=TEXT,
    help="pip install these wherever their framework is.",
)
@click.option(
    "--requirements", "-r", multiple=True, metavar="FILE", help="Packages from a requirements file."
)
@click.option(
    "--environment",
    "environments",
    multiple=True,
    type=TEXT,
    help="Install the packages in these instead.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    default=500,
    show_default=True,
    help="With a change, list this many of each outcome and count the rest. --json lists all.",
)
@selection_options
@client_options
def command(
    packages: Sequence[str],
    requirements: Sequence[str],
    limit: int,
    hosts: Sequence[str],
    groups: Sequence[str],
    owners: Sequence[str],
    token: str | None,
    as_json: bool,
    **change: Any,
) -> int:
    """Say what a change would break and what it would heal. Nothing is changed.

    With no change named, it gives the driver branches that break nothing on each host. It exits
    with 1 if something would break.
    """
    if "" in change.values():
        raise InputError("A change is named with no value. Give one, or leave its flag out.")
    edit = Edit(packages=pip_lines(packages, requirements), **change)
    plans = ask(
        token,
        "Plan",
        PlanRequest(
            selection=Selection(hosts=hosts, groups=groups, owners=owners),
            edit=edit,
            brief=not as_json,
            limit=0 if as_json else limit,
        ),
    )
    verdicts = [verdict for plan in plans for verdict in plan.verdicts]
    if edit.ListFields() and not any(plan.applies for plan in plans):
        click.echo(
            "Note: that would touch nothing on these hosts. Check its names and versions.", err=True
        )
    if not edit.ListFields():
        _print_branches(plans, as_json)
    elif as_json:
        print_json(verdicts=verdicts)
    else:
        unlisted = plans[-1].unlisted if plans else Unlisted()
        show_effects(verdicts, sum(bool(plan.host) for plan in plans) + unlisted.hosts, unlisted)
    return int(any(map(newly_fails, verdicts)))


def _print_branches(plans: list[HostPlan], as_json: bool) -> None:
    best, suited = nvidia.best_branch(plan.safe_branches for plan in plans)
    if as_json:
        print_json(verdicts=[], hosts=plans, best_branch=best, best_branch_hosts=suited)
    else:
        show_branches(plans, best, suited)
