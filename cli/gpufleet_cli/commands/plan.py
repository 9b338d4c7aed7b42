from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from gpufleet._internal.inputs.stack_files import read_packages
from gpufleet._internal.rpc import ask
from gpufleet_cli.commands.plan_rollout import RolloutFlags, rollout_options
from gpufleet_cli.exit_status import exit_status
from gpufleet_cli.parsing.options import (
    TEXT,
    client_options,
    package_options,
    repeated,
    selection_options,
)
from gpufleet_cli.parsing.unused_flags import StrictCommand
from gpufleet_cli.render.output import print_json
from gpufleet_cli.render.plans import show_branches, show_effects
from gpufleet_compat.questions import projects
from gpufleet_proto.fleet_pb2 import Edit, Selection


@click.command("plan", cls=StrictCommand)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--driver", type=TEXT, help="Install this driver, or the latest of this branch.")
@click.option("--module", type=TEXT, help="Use this kernel module: open, proprietary or none.")
@click.option("--cuda", type=TEXT, help="Install this toolkit as the default.")
@click.option("--remove-cuda", type=TEXT, help="Remove this toolkit. With --cuda, replace it.")
@click.option(
    "--cudnn", type=TEXT, help="Install this cuDNN on the host, over any of the same major."
)
@click.option("--remove-cudnn", type=TEXT, help="Remove the host's cuDNN of this version.")
@click.option("--default-module", type=TEXT, help="Make this environment module the default.")
@click.option("--remove-module", type=TEXT, help="Remove this environment module: CUDA/11.8.0.")
@click.option("--gpu", type=TEXT, help="Replace every GPU with this model. It is not a filter.")
@package_options("pip install these wherever their framework is.", "A project's folder or file.")
@repeated("--environment", "environments", help="Install the packages in these instead.")
@click.option(
    "--safe-drivers",
    is_flag=True,
    help="Give the driver branches that would break nothing, with the other changes made too.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    default=500,
    show_default=True,
    help="With a change, list this many of each outcome and count the rest. --json lists all.",
)
@rollout_options
@selection_options
@client_options
def command(
    paths: Sequence[str],
    packages: Sequence[str],
    requirements: Sequence[str],
    safe_drivers: bool,
    limit: int,
    hosts: Sequence[str],
    groups: Sequence[str],
    owners: Sequence[str],
    token: str | None,
    as_json: bool,
    **change: Any,
) -> int:
    """Say what a change would break and what it would heal. Nothing is changed.

    A PATH is a project's folder or file, whose packages are installed as with -r.

    With --driver, it sorts the hosts by when they can take it, and can tell the owners.

    With no change named, it gives the driver branches that break nothing on each host. It exits
    with 1 if something would break, or else with 4 if something could not be judged.
    """
    rollout = RolloutFlags.taken_from(change)
    texts = read_packages(packages, [*paths, *requirements])
    selection = Selection(hosts=hosts, groups=groups, owners=owners)
    edit = Edit(**change)
    plan = projects.plan(
        partial(ask, token), selection, edit, texts, safe_drivers, 0 if as_json else limit
    )
    if as_json:
        print_json(**plan.content(), **rollout.carry_out(token, selection, edit, plan, 0))
        return exit_status([plan.status])
    if plan.hosts is not None:
        show_branches(plan.summary, plan.hosts)
    else:
        show_effects(plan.summary, plan.verdicts)
    rollout.carry_out(token, selection, edit, plan, limit)
    return exit_status([plan.status])
