from collections.abc import Sequence
from typing import Any

import click

from gpufleet_cli.exit_status import exit_status
from gpufleet_cli.parsing.options import TEXT, json_option, package_options, repeated, scope_options
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.parsing.unused_flags import StrictCommand, refuse_given
from gpufleet_cli.render.output import print_json, progress
from gpufleet_proto.errors import InputError

_UNUSED = "cannot go with this described stack, as {}. Leave it out."


@click.command("check", cls=StrictCommand)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--stack", metavar="FILE", help="Judge the stack that this file describes; - is standard input."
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
    "Packages from requirements.txt, pip freeze or environment.yml.",
)
@repeated("--cpu-lacks", help="Such as avx.")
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
    **flags: Any,
) -> int:
    """Say which GPU stacks work, and how to fix those that do not.

    It reads this machine: every environment, or those at and under each PATH. Given --stack or
    any of the flags that describe one, it judges that stack instead, and assumes that what you
    leave out is suitable. With -p or -r and no flag on hardware, it takes this machine's GPUs and
    driver, if it has an NVIDIA GPU.

    It exits with 1 if anything is broken, or else with 4 if anything could not be judged.
    """
    given = {key: value for key, value in flags.items() if value}
    if stack is None and not (requirements or given):
        from gpufleet_agent.scanning.prestart import start_worker

        # The worker starts up while this process imports the rest.
        start_worker()
        from gpufleet._internal.checks import check_machine

        with progress() as show:
            machine = check_machine(paths, exclude, host_root, show)
        if as_json:
            print_json(**machine.content())
        else:
            from gpufleet_cli.render.verdicts import show_machine

            show_machine(*machine, narrowed=bool(paths))
        return exit_status(verdict.status for verdict in machine.verdicts)
    from gpufleet._internal.checks import check_stack
    from gpufleet._internal.inputs.stack_files import read_stack_file

    if paths:
        raise InputError(
            f"'{paths[0]}' cannot go with a described stack. Put -p before each package, "
            "and quote a name with spaces."
        )
    refuse_given(["exclude"], _UNUSED.format("no environments are looked for"))
    file = None if stack is None else read_stack_file(stack)
    described = check_stack(file, requirements, given, host_root)
    if not described.read_this_machine:
        refuse_given(["host_root"], _UNUSED.format("this machine is not read"))
    if as_json:
        print_json(verdicts=described.verdicts)
    else:
        from gpufleet_cli.render.verdicts import show_described

        show_described(described.verdicts, described.machine)
    return exit_status(verdict.status for verdict in described.verdicts)
