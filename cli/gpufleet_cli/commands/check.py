import atexit
import gc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpufleet_cli.exit_status import exit_status
from gpufleet_cli.parsing.options import TEXT, json_option, scope_options
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.parsing.strict_command import StrictCommand
from gpufleet_cli.render.output import print_json, progress
from gpufleet_proto.errors import InputError

if TYPE_CHECKING:
    from gpufleet_proto.facts_pb2 import Snapshot
    from gpufleet_proto.verdicts_pb2 import Verdict

_HARDWARE_KEYS = {"gpu", "compute_capability", "driver", "kernel_module", "cpu_lacks"}


@click.command("check", cls=StrictCommand)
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
    """Say which GPU stacks work, and how to fix those that do not.

    It reads this machine: every environment, or those at and under each PATH. Given --stack or
    any of the flags that describe one, it judges that stack instead, and assumes that what you
    leave out is suitable. With -p or -r and no flag on hardware, it takes this machine's GPUs and
    driver, if it has an NVIDIA GPU.

    It exits with 1 if anything is broken, or else with 4 if anything could not be judged.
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
        verdicts = _check_described(stack, requirements, given, host_root, as_json)
    return exit_status(verdict.status for verdict in verdicts)


def _check_this_machine(
    paths: Sequence[str], exclude: Sequence[str], host_root: str, as_json: bool
) -> "list[Verdict]":
    from gpufleet_agent.scanning.prestart import start_a_worker

    start_a_worker()
    # Looking for garbage as it imports and as it exits would take an eighth of its time.
    gc.disable()
    atexit.register(gc.freeze)
    from gpufleet._internal.local_scan import read_this_machine

    from gpufleet_compat.judge.snapshot import judge

    gc.freeze()
    gc.enable()
    with progress() as show:
        snapshot = read_this_machine(paths, exclude, host_root, show)
    verdicts, risks = judge(snapshot), []
    if snapshot.next_boot.kernel:
        from gpufleet_compat.what_if.next_boot import next_boot_risks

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


def _check_described(
    stack: str | None,
    requirements: Sequence[str],
    flags: dict[str, Any],
    host_root: str,
    as_json: bool,
) -> "list[Verdict]":
    from gpufleet._internal.inputs.stack_files import LIST_PACKAGES, package_lines, read_stack_file

    from gpufleet_compat.described.description import describe
    from gpufleet_compat.described.snapshot import judge_description

    _refuse_if_typed("exclude", "no environments are looked for")
    files = [] if stack is None else [read_stack_file(stack)]
    files += [read_stack_file(path, LIST_PACKAGES) for path in requirements]
    lines = sum((file.lines for file in files), package_lines(flags.pop("packages", ()), ()))
    if "cpu_lacks" in flags:
        flags["cpu_lacks"] = "\n".join(flags["cpu_lacks"])
    layers = [*(file.keys for file in files), flags]
    description = describe(layers, lines)
    if stack is not None or not lines or any(_HARDWARE_KEYS & layer.keys() for layer in layers):
        _refuse_if_typed("host_root", "this machine is not read")
    elif (machine := _this_machine(host_root)) and description.os in (None, machine.host.os):
        description = describe([*layers, {"os": machine.host.os}], lines)
        description.machine = machine
    verdicts = judge_description(description)
    if as_json:
        print_json(verdicts=verdicts)
    else:
        from gpufleet_cli.render.verdicts import show_described

        show_described(verdicts, description.machine)
    return verdicts


def _refuse_if_typed(option: str, why: str) -> None:
    """A value from the settings is meant for other commands too, and is no mistake."""
    if click.get_current_context().get_parameter_source(option) == ParameterSource.COMMANDLINE:
        flag = f"--{option.replace('_', '-')}"
        raise InputError(f"{flag} cannot go with this described stack, as {why}. Leave it out.")


def _this_machine(host_root: str) -> "Snapshot | None":
    """Return this machine's system, GPUs and driver, or None if it has no NVIDIA GPU."""
    from gpufleet_agent import system

    if not system.IS_SUPPORTED:
        return None
    from gpufleet._internal.local_scan import scope_of

    from gpufleet_agent.hardware.gpus import read_gpus
    from gpufleet_agent.hardware.host import read_host
    from gpufleet_compat.host_gpu import HostGpu
    from gpufleet_proto.facts_pb2 import Snapshot

    root = scope_of([], [], host_root).host_root
    hardware = read_gpus(root)
    snapshot = Snapshot(
        host=read_host(root), gpus_probe=hardware.probe, gpus=hardware.gpus, driver=hardware.driver
    )
    # A driver that fails can hide the cards. A bus that cannot be read is no sign of one.
    has_driver = hardware.driver.library_version or hardware.driver.module_version
    is_hidden = has_driver and not HostGpu(snapshot, None).has_no_gpu
    return snapshot if hardware.gpus or is_hidden else None
