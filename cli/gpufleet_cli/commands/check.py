import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from gpufleet._internal.progress import progress
from gpufleet_cli.exit_status import exit_status
from gpufleet_cli.parsing.options import TEXT, json_option, package_options, repeated, scope_options
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.parsing.unused_flags import StrictCommand, refuse_given
from gpufleet_cli.render.output import print_json
from gpufleet_proto.errors import InputError

if TYPE_CHECKING:
    from gpufleet._internal.checks import MachineCheck, StackCheck

_UNUSED = "cannot go with this described stack, as {}. Leave it out."


@click.command("check", cls=StrictCommand)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--stack", metavar="FILE", help="Judge the stack in this file or report; - is standard input."
)
@click.option("--os", type=TEXT, help="linux, windows or wsl.")
@click.option("--gpu", type=TEXT, help="Its name, such as 'RTX 3060', or none.")
@click.option("--compute-capability", type=TEXT, help="For a GPU that is not known by name.")
@click.option("--driver", type=TEXT, help="Its version, or none.")
@click.option("--kernel-module", type=TEXT, help="The loaded module's version, if it differs.")
@click.option("--cuda", type=TEXT, help="The toolkit on the loader's path, or none.")
@click.option("--cudnn", type=TEXT, help="The cuDNN on the loader's path, or none.")
@click.option("--python", type=TEXT, help="Its version.")
@package_options(
    "Such as tensorflow==2.15.1. Repeat it, or use commas.",
    "Packages from a project's folder or file, or from pip list.",
)
@repeated("--cpu-lacks", help="Such as avx.")
@click.option(
    "--require-gpu",
    is_flag=True,
    help="Exit with 1 also if it would run on the CPU. With no PATH, judge the active python.",
)
@click.option(
    "--driver-only",
    is_flag=True,
    help="Judge only the driver and the cards, in one line, as a health check for Slurm or NHC.",
)
@click.option(
    "--wait",
    type=click.FloatRange(0.01, 600),
    default=0.5,
    show_default=True,
    help="With --driver-only, the seconds that the driver has to answer.",
)
@scope_options
@config_option
@json_option
def command(
    paths: Sequence[str],
    stack: str | None,
    requirements: Sequence[str],
    exclude: Sequence[str],
    host_root: str,
    as_json: bool,
    require_gpu: bool,
    driver_only: bool,
    wait: float,
    **flags: Any,
) -> int:
    """Say which GPU stacks work, and how to fix those that do not.

    It reads this machine: every environment, or those at and under each PATH. A PATH that is a
    project's file, or a project's folder with no environment in it, is judged as if installed.

    Given --stack or any of the flags that describe one, it judges that stack instead, and assumes
    that what you leave out is suitable. With only packages or a project, it takes this machine's
    GPUs and driver, if it has an NVIDIA GPU.

    It exits with 1 if anything is broken, or else with 4 if anything could not be judged.
    """
    given = {key: value for key, value in flags.items() if value}
    if driver_only:
        if paths or stack or requirements or given or exclude:
            raise InputError("--driver-only reads no environment or stack. Leave those out.")
        return _check_driver(host_root, wait, as_json=as_json, require_gpu=require_gpu)
    refuse_given(["wait"], "goes only with --driver-only. Leave it out.")
    if stack is None and not (requirements or given):
        from gpufleet_agent.scanning.prestart import start_worker

        # The worker starts up while this process imports the rest.
        start_worker()
        from gpufleet._internal.checks import check_paths

        if require_gpu and not paths:
            from gpufleet_cli.run.requirement import python_on_path

            paths = [python_on_path()]
        with progress("Reading this machine", quiet_seconds=0):
            result = check_paths(paths, exclude, host_root)
    else:
        result = _check_described(paths, stack, requirements, given, host_root)
    if as_json:
        print_json(**result.content())
    else:
        _show(result, narrowed=any(os.path.isdir(os.path.expanduser(path)) for path in paths))
    if require_gpu:
        from gpufleet_cli.run.requirement import status_requiring_gpu

        return status_requiring_gpu(result)
    return exit_status(verdict.status for verdict in result.verdicts)


def _check_driver(host_root: str, wait: float, *, as_json: bool, require_gpu: bool) -> int:
    from gpufleet._internal.driver_check import check_driver

    with progress("Asking the driver"):
        verdicts = check_driver(host_root, wait)
    statuses = ["broken" if require_gpu and v.status == "cpu-only" else v.status for v in verdicts]
    if as_json:
        print_json(verdicts=verdicts)
    else:
        # One line, which Slurm can keep as the reason for draining a node.
        lines = (
            f"{verdict.status}: {verdict.findings[0].summary if verdict.findings else verdict.gpu}"
            for verdict in sorted(verdicts, key=lambda v: (v.status != "broken", v.status == "ok"))
        )
        click.echo(" | ".join(dict.fromkeys(lines)))
    return exit_status(statuses)


def _check_described(
    paths: Sequence[str],
    stack: str | None,
    requirements: Sequence[str],
    flags: dict[str, Any],
    host_root: str,
) -> "StackCheck":
    from gpufleet._internal.checks import check_stack
    from gpufleet._internal.inputs.stack_files import project_files, read_stack_file, split_choices

    for path, _ in map(split_choices, paths):
        if not (
            project_files(path) if os.path.isdir(path) else os.path.exists(path) or path == "-"
        ):
            raise InputError(
                f"'{path}' cannot go with a described stack, as it is not a project's file or "
                "folder. Put -p before each package, and quote a name with spaces."
            )
    refuse_given(["exclude"], _UNUSED.format("no environments are looked for"))
    file = None if stack is None else read_stack_file(stack)
    named = [*paths, *requirements]
    # Someone may be typing it.
    with nullcontext() if "-" in named else progress("Judging the stack"):
        described = check_stack(file, named, flags, host_root)
    if not described.read_this_machine:
        refuse_given(["host_root"], _UNUSED.format("this machine is not read"))
    return described


def _show(result: "MachineCheck | StackCheck", *, narrowed: bool) -> None:
    from gpufleet._internal.checks import MachineCheck
    from gpufleet_cli.render.verdicts import show_described, show_machine

    if isinstance(result, MachineCheck):
        show_machine(*result, narrowed=narrowed)
    else:
        show_described(result.verdicts, result.machine)
