import atexit
import gc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gpufleet_cli.options import TEXT, json_option, scope_options
from gpufleet_cli.render.output import print_json
from gpufleet_cli.settings import config_option
from gpufleet_proto.errors import InputError

if TYPE_CHECKING:
    from gpufleet_proto.verdicts_pb2 import Verdict


@click.command("check")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "--stack", metavar="FILE", help="Judge the stack that this file describes; - is standard input."
)
@click.option("--os", type=TEXT, help="linux, windows or wsl.")
@click.option("--gpu", type=TEXT, help="Its name, such as 'RTX 3060', or none.")
@click.option(
    "--compute-capability",
    "--compute_capability",
    type=TEXT,
    help="For a GPU that is not known by name.",
)
@click.option("--driver", type=TEXT, help="Its version, or none.")
@click.option(
    "--kernel-module",
    "--kernel_module",
    type=TEXT,
    help="The loaded module's version, if it differs.",
)
@click.option("--cuda", type=TEXT, help="The toolkit on the loader's path, or none.")
@click.option("--cudnn", type=TEXT, help="The cuDNN on the loader's path, or none.")
@click.option("--python", type=TEXT, help="Its version.")
@click.option(
    "--packages",
    "--package",
    "-p",
    multiple=True,
    type=TEXT,
    help="Such as tensorflow==2.15.1. Repeat it, or use commas.",
)
@click.option(
    "--requirements",
    "-r",
    multiple=True,
    metavar="FILE",
    help="Packages from requirements.txt, pip freeze or environment.yml.",
)
@click.option("--cpu-lacks", "--cpu_lacks", multiple=True, type=TEXT, help="Such as avx.")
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
    """Say which GPU stacks work, and how to mend those that do not.

    It reads this machine: every environment, or those at and under each PATH. Given --stack or
    any of the flags that describe one, it judges that stack instead. What you leave out is
    assumed to be suitable. It exits with 1 if anything is broken.
    """
    given = {key: value for key, value in flags.items() if value}
    if stack is None and not (requirements or given):
        verdicts = _check_this_machine(paths, exclude, host_root, as_json)
    elif paths:
        raise InputError(
            f"'{paths[0]}' cannot go with a described stack. Put -p before each package, "
            "and quote a name with spaces."
        )
    else:
        verdicts = _check_described(
            [*([] if stack is None else [stack]), *requirements], given, as_json
        )
    return int(any(verdict.status == "broken" for verdict in verdicts))


def _check_this_machine(
    paths: Sequence[str], exclude: Sequence[str], host_root: str, as_json: bool
) -> "list[Verdict]":
    from gpufleet_agent.scanning.head_start import start_a_worker

    start_a_worker()
    # Looking for garbage as it imports and as it exits would take an eighth of its time.
    gc.disable()
    atexit.register(gc.freeze)
    from gpufleet_cli.local import read_this_machine
    from gpufleet_compat.judge import judge

    gc.freeze()
    gc.enable()
    snapshot = read_this_machine(paths, exclude, host_root)
    verdicts, risks = judge(snapshot), []
    if snapshot.next_boot.kernel:
        from gpufleet_compat.next_boot import next_boot_risks

        risks = next_boot_risks(snapshot)
    if as_json:
        machine = {
            "host": snapshot.host,
            "gpus": snapshot.gpus,
            "driver": snapshot.driver,
            "toolkits": snapshot.system.toolkits,
        }
        print_json(verdicts=verdicts, not_scanned=snapshot.not_scanned, next_boot=risks, **machine)
    else:
        from gpufleet_cli.render.verdicts import show_machine

        show_machine(snapshot, verdicts, risks, narrowed=bool(paths))
    return verdicts


def _check_described(files: Sequence[str], flags: dict[str, Any], as_json: bool) -> "list[Verdict]":
    from gpufleet_cli.stack_files import read_stack_file
    from gpufleet_compat.described.description import describe
    from gpufleet_compat.described.snapshot import judge_description

    read = [read_stack_file(path) for path in files]
    lists = {key: "\n".join(flags[key]) for key in ("packages", "cpu_lacks") if key in flags}
    layers = [
        *(one.keys | {"packages": one.pip} if one.pip else one.keys for one in read),
        flags | lists,
    ]
    verdicts = judge_description(describe(layers, [line for one in read for line in one.conda]))
    if as_json:
        print_json(verdicts=verdicts)
    else:
        from gpufleet_cli.render.verdicts import show_described

        show_described(verdicts)
    return verdicts
