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
from gpufleet_cli.installers.status import checks_of, exit_status_of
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

_unit_dir_option = click.option(
    "--unit-dir",
    type=FOLDER,
    default="/etc/systemd/system",
    help="Where systemd's units are, if not in /etc/systemd/system.",
)
_service_options = combine_options(
    click.option("--server", is_flag=True, help="The server's service, not the agent's."),
    _unit_dir_option,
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
@_service_options
@config_option
def install(server: bool, unit_dir: Path, as_json: bool, **flags: Any) -> None:
    """Set the service up, start it, and check that it works.

    Repeat it after an upgrade, or to change a flag. The token is needed only the first time, and
    is not kept. The server's other settings go in the settings file.
    """
    if server:
        agent_flags = flags.keys() - _SERVER_FLAGS
        refuse_given(agent_flags, "is for the agent. Leave out --server.")
    else:
        refuse_given(_SERVER_FLAGS, "is for the server. Add --server.")
    require_only_root_can_change()
    manager = _manager_of(SERVER if server else AGENT, unit_dir)
    if server:
        importlib.import_module("gpufleet_server.server")  # Fails early if the extra is missing.
        service = _server_service(flags)
        setup.install_server(manager, service, flags["listen"])
        result: dict[str, Any] = {"listen": flags["listen"]}
        state = f"listens on {flags['listen']}"
    else:
        service = _agent_service(flags)
        join = agent.token_to_join(flags["join"], flags["join_file"], service.folder)
        had_joined = has_joined(service.folder)
        result = setup.install_agent(manager, service, join)
        if join and had_joined and result["server"] not in join.addresses:
            click.echo(
                f"Note: this host had joined already, and still reports to {result['server']}. "
                "It will also try the token's addresses.",
                err=True,
            )
        counts = counted(result["gpus"], "GPU"), counted(result["environments"], "environment")
        state = f"has reported {' and '.join(counts)} to {result['server']}"
    log = manager.log_hint(service)
    if as_json:
        print_json(service=manager.name, folder=str(service.folder), log=log, **result)
    else:
        say(f"{manager.name} starts at boot, is running, and {state}. Its log: {log}")


@command.command()
@_service_options
def uninstall(server: bool, unit_dir: Path, as_json: bool) -> None:
    """Stop and remove the service. Its folder stays, so a later install carries on from there."""
    require_root()
    manager = _manager_of(SERVER if server else AGENT, unit_dir)
    try:
        manager.stop()
    finally:
        # A service that hangs must at least not come back at boot.
        removed = manager.unregister()
    if as_json:
        print_json(service=manager.name, removed=removed)
    else:
        say(f"{manager.name} {'is removed. Its folder stays' if removed else 'was not installed'}.")


@command.command()
@setting("--state-dir", type=FOLDER, help="The agent's folder, if it is not the service's.")
@_unit_dir_option
@json_option
@config_option
def status(state_dir: Path | None, unit_dir: Path, as_json: bool) -> int:
    """Say why this workstation is not reporting, and what to do. Nothing is changed.

    It checks the agent's service, and then the server's name, port and certificate, the clock, and
    the token. It exits with 1 if the agent is not running or not heard, with 3 if the server is
    out of reach or refuses, and with 4 if it cannot tell.
    """
    try:
        manager = _manager_of(AGENT, unit_dir)
    except (InputError, OSError):
        manager = None
    folder = state_dir or (manager.state_dir() if manager else None) or default_dir("agent")
    server, checks = checks_of(manager, folder)
    code = exit_status_of(checks)
    if as_json:
        print_json(reporting=not code, server=server, checks=[c._asdict() for c in checks])
        return code
    for check in checks:
        say(f"{check.check:12} {check.status:8} {check.summary}")
        if check.fix:
            say(f"{'':12} {'fix':8} {check.fix}")
    return code


def _agent_service(flags: dict[str, Any]) -> Service:
    folder = (flags["state_dir"] or default_dir("agent")).absolute()
    scope = scope_of(flags["scan"], flags["exclude"], flags["host_root"])
    for path in scope.paths:
        if not os.path.exists(path):
            raise InputError(
                f"--scan: there is no {path}, so the service would find nothing there."
            )
    # A service starts in another folder, so paths are given in full.
    given = _forwarded_flags(
        scan=scope.paths,
        exclude=scope.exclude,
        host_root=[scope.host_root],
        heartbeat=[f"{flags['heartbeat']:f}".rstrip("0").rstrip(".")],
        search_interval=[f"{flags['search_interval']:f}".rstrip("0").rstrip(".")],
    )
    if flags["state_dir"]:
        _refuse_if_others_can_change(folder)
    return Service(["agent", f"--state-dir={folder}", *given, *_config_flag()], folder)


def _server_service(flags: dict[str, Any]) -> Service:
    folder = (flags["data_dir"] or default_dir("server")).absolute()
    given = _forwarded_flags(listen=[flags["listen"]])
    return Service(["server", f"--data-dir={folder}", *given, *_config_flag()], folder)


def _forwarded_flags(**options: Sequence[str]) -> list[str]:
    """Return flags for the values not from the settings file, which the service reads itself."""
    source = click.get_current_context().get_parameter_source
    return [
        f"--{name.replace('_', '-')}={value}"
        for name, values in options.items()
        if source(name) in (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT)
        for value in values
    ]


def _config_flag() -> list[str]:
    config_path = click.get_current_context().meta.get("settings_file")
    if not config_path:
        return []
    path = Path(os.path.abspath(config_path))
    _refuse_if_others_can_change(path)
    return [f"--config={path}"]


def _refuse_if_others_can_change(path: Path) -> None:
    if writable := changeable_by_others([path]):
        raise InputError(
            f"The service would rely on {path}, but others can change {writable}. "
            "Use a place that only administrators can change."
        )


def _manager_of(name: str, unit_dir: Path) -> Manager:
    if sys.platform == "win32":
        from gpufleet_cli.installers.windows_manager import WindowsManager

        return WindowsManager(name)
    from gpufleet_cli.installers.systemd import Systemd

    return Systemd(name, unit_dir)
