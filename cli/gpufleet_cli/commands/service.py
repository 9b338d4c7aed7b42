import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gpufleet._internal.local_scan import scope_of
from gpufleet._internal.settings import default_dir
from gpufleet_agent.daemon.state import has_joined
from gpufleet_cli.commands import agent
from gpufleet_cli.installers import setup
from gpufleet_cli.installers.manager import AGENT, SERVER, Manager, Service
from gpufleet_cli.parsing.options import (
    ADDRESS,
    DEFAULT_LISTEN,
    FOLDER,
    agent_options,
    combine_options,
    data_dir_option,
    json_option,
)
from gpufleet_cli.parsing.settings import config_option, setting
from gpufleet_cli.parsing.unused_flags import refuse_given
from gpufleet_cli.render.output import print_json, say
from gpufleet_cli.trusted_paths import (
    changeable_by_others,
    require_only_root_can_change,
    require_root,
)
from gpufleet_proto.errors import InputError
from gpufleet_proto.text import counted

_SERVER_FLAGS = ("data_dir", "listen")
_COMMON_FLAGS = ("server", "unit_dir", "as_json", "config")

_which_service = combine_options(
    click.option("--server", is_flag=True, help="The server's service, not the agent's."),
    click.option(
        "--unit-dir",
        type=FOLDER,
        default="/etc/systemd/system",
        help="Where systemd's units are, if not in /etc/systemd/system.",
    ),
    json_option,
)


@click.group("service")
def command() -> None:
    """Run the agent or the server from boot: under systemd, or as a Windows service."""


@command.command()
@agent.join_options
@setting("--state-dir", type=FOLDER, help="Where the agent keeps its credential.")
@agent_options
@data_dir_option
@setting("--listen", type=ADDRESS, default=DEFAULT_LISTEN, help="Where the server listens.")
@_which_service
@config_option
def install(server: bool, unit_dir: Path, as_json: bool, **flags: Any) -> None:
    """Set the service up, start it, and check that it works.

    Repeat it after an upgrade, or to change a flag. The token is needed only the first time, and
    is not kept. The server's other settings go in the settings file.
    """
    _refuse_the_others_flags(server)
    require_only_root_can_change()
    manager = _manager_of(SERVER if server else AGENT, unit_dir)
    if server:
        importlib.import_module("gpufleet_server.server")  # Says so if the extra is missing.
        service = _server(flags)
        setup.install_server(manager, service, flags["listen"])
        result: dict[str, Any] = {"listen": flags["listen"]}
        does = f"listens on {flags['listen']}"
    else:
        service = _agent(flags)
        join = agent.token_to_join(flags["join"], flags["join_file"], service.folder)
        had_joined = has_joined(service.folder)
        result = setup.install_agent(manager, service, join)
        if join and had_joined and result["server"] not in join.addresses:
            click.echo(
                f"Note: this host had joined already, and still reports to {result['server']}. "
                "It will also try the token's addresses.",
                err=True,
            )
        found = counted(result["gpus"], "GPU"), counted(result["environments"], "environment")
        does = f"has reported {' and '.join(found)} to {result['server']}"
    log = manager.log_hint(service)
    if as_json:
        print_json(service=manager.name, folder=str(service.folder), log=log, **result)
    else:
        say(f"{manager.name} starts at boot, is running, and {does}. Its log: {log}")


@command.command()
@_which_service
def uninstall(server: bool, unit_dir: Path, as_json: bool) -> None:
    """Stop and remove the service. Its folder stays, so a later install carries on from there."""
    require_root()
    manager = _manager_of(SERVER if server else AGENT, unit_dir)
    try:
        manager.stop()
    finally:
        # One that hangs must at least not come back at boot.
        removed = manager.unregister()
    if as_json:
        print_json(service=manager.name, removed=removed)
    else:
        say(f"{manager.name} {'is removed. Its folder stays' if removed else 'was not installed'}.")


def _refuse_the_others_flags(server: bool) -> None:
    if server:
        names = click.get_current_context().params.keys() - {*_COMMON_FLAGS, *_SERVER_FLAGS}
        refuse_given(names, "is for the agent. Leave out --server.")
    else:
        refuse_given(_SERVER_FLAGS, "is for the server. Add --server.")


def _agent(flags: dict[str, Any]) -> Service:
    folder = (flags["state_dir"] or default_dir("agent")).absolute()
    scope = scope_of(flags["scan"], flags["exclude"], flags["host_root"])
    for path in (one for one in scope.paths if not os.path.exists(one)):
        raise InputError(f"--scan: there is no {path}, so the service would find nothing there.")
    # A service starts in another folder, so paths are given in full.
    given = _given(
        scan=scope.paths,
        exclude=scope.exclude,
        host_root=[scope.host_root],
        heartbeat=[f"{flags['heartbeat']:f}".rstrip("0").rstrip(".")],
        search_interval=[f"{flags['search_interval']:f}".rstrip("0").rstrip(".")],
    )
    if flags["state_dir"]:
        _refuse_if_others_can_change(folder)
    return Service(["agent", f"--state-dir={folder}", *given, *_settings_file()], folder)


def _server(flags: dict[str, Any]) -> Service:
    folder = (flags["data_dir"] or default_dir("server")).absolute()
    given = _given(listen=[flags["listen"]])
    return Service(["server", f"--data-dir={folder}", *given, *_settings_file()], folder)


def _given(**values: Sequence[str]) -> list[str]:
    """What came from a flag or a variable. The service reads the settings file for itself."""
    source = click.get_current_context().get_parameter_source
    return [
        f"{_flag(name)}={value}"
        for name, several in values.items()
        if source(name) in (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT)
        for value in several
    ]


def _settings_file() -> list[str]:
    named = click.get_current_context().meta.get("settings_file")
    if not named:
        return []
    path = Path(os.path.abspath(named))
    _refuse_if_others_can_change(path)
    return [f"--config={path}"]


def _refuse_if_others_can_change(path: Path) -> None:
    if loose := changeable_by_others([path]):
        raise InputError(
            f"The service would rely on {path}, but others can change {loose}. "
            "Use a place that only administrators can change."
        )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _manager_of(name: str, unit_dir: Path) -> Manager:
    if sys.platform == "win32":
        from gpufleet_cli.installers.windows_manager import WindowsManager

        return WindowsManager(name)
    from gpufleet_cli.installers.systemd import Systemd

    return Systemd(name, unit_dir)
