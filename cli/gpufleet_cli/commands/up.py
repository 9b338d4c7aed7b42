import shlex
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpufleet._internal.local_scan import scope_of
from gpufleet._internal.settings import default_dir
from gpufleet_agent.daemon.agent import Agent, AgentSettings
from gpufleet_cli.demo import register as demo_register
from gpufleet_cli.demo.lab import MAX_HOSTS, running_lab
from gpufleet_cli.parsing.options import agent_options, json_option, server_options
from gpufleet_cli.parsing.settings import config_option
from gpufleet_cli.render.output import print_json
from gpufleet_cli.render.verdicts import show_machine
from gpufleet_cli.serving import server_settings, start_logging, stop_signal
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.what_if.next_boot import next_boot_risks
from gpufleet_proto.text import counted
from gpufleet_proto.tokens import decode_token

if TYPE_CHECKING:
    from gpufleet_server.server import RunningServer


@click.command("up")
@click.option(
    "--demo",
    type=click.IntRange(0, MAX_HOSTS),
    default=0,
    metavar="N",
    help="Add N simulated hosts.",
)
@server_options
@agent_options
@config_option
@json_option
def command(
    demo: int,
    scan: Sequence[str],
    exclude: Sequence[str],
    host_root: str,
    heartbeat: float,
    search_interval: float,
    as_json: bool,
    **flags: Any,
) -> None:
    """Start a server and this machine's agent, with no set-up. Ctrl-C stops both.

    With --demo and no --data-dir, everything is kept in a temporary folder, so the simulated
    hosts never mix with real ones.
    """
    from gpufleet_server.security import sign_ins
    from gpufleet_server.server import running_server

    start_logging()
    stop = stop_signal()
    scope = scope_of(scan, exclude, host_root)
    with ExitStack() as stack:
        if demo and not flags["data_dir"] and not flags["database"]:
            temporary = tempfile.TemporaryDirectory(prefix="gpufleet-demo-")
            flags["data_dir"] = Path(stack.enter_context(temporary))
        server = stack.enter_context(running_server(server_settings(**flags)))
        folder = server.data_dir
        join = folder.persistent_token(server.database, "join", server.advertised)
        admin = folder.persistent_token(server.database, "admin", server.local_addresses)
        local_join = decode_token(join)
        local_join.addresses[:] = server.local_addresses
        if demo:
            demo_register.retire_a_host(local_join, admin, folder.path / "demo")
            stack.enter_context(running_lab(demo, local_join, folder.path / "demo"))
            demo_register.import_columns(demo, admin)
        agent = Agent(
            AgentSettings(folder.path / "agent", scope, local_join, heartbeat, search_interval)
        )
        agent.report_once()
        verdicts = judge(agent.snapshot)
        link = sign_ins.create_link(server.database, server.http_url)
        if as_json:
            print_json(
                verdicts=verdicts,
                grpc=server.grpc_address,
                advertised=server.advertised,
                http=server.http_url,
                join=join,
                sign_in=link,
            )
        else:
            show_machine(agent.snapshot, verdicts, next_boot_risks(agent.snapshot))
            click.echo(_instructions(server, join, link, demo))
        agent.run(stop)
        agent.close("shutdown")


def _instructions(server: "RunningServer", join: str, link: str, demo: int) -> str:
    folder = server.data_dir.path
    is_default = folder == default_dir("server")
    login = f"  export GPUFLEET_TOKEN=$(cat {_quoted(folder / 'admin.token')})"
    if sys.platform == "win32":
        login = f"  cmd /c type {_quoted(folder / 'admin.token')} | gpufleet login"
    data_dir = "" if is_default else f" --data-dir {_quoted(folder)}"
    simulated = (
        f"Simulated lab:  {counted(demo, 'host')}, named demo-*. "
        "A bad upgrade comes within a minute."
    )
    lines = [
        "",
        f"Server:         {', '.join(server.advertised)}",
        f"Page:           {server.http_url}/",
        f"Metrics:        {server.http_url}/metrics",
        f"Data:           {folder}",
        *([simulated] if demo else []),
        "",
        "To add a workstation, install gpufleet there and run (as root, to cover every user):",
        # echo is built into sh, cmd and PowerShell, so the agent's command line holds no secret.
        f"  echo {join} | gpufleet agent --join-file -",
        "",
        "To see the fleet, in another terminal:",
        *([] if is_default else [login]),
        "  gpufleet hosts",
        "",
        "For Prometheus, a token that reads only the metrics:",
        f"  gpufleet token create --role metrics{data_dir}",
        "",
        "Ctrl-C stops the server and the agent.",
        "",
        f"This link opens the page, signed in. It works once; for another: gpufleet page{data_dir}",
        f"  {link}",
    ]
    return "\n".join(lines)


def _quoted(path: Path) -> str:
    return f'"{path}"' if sys.platform == "win32" else shlex.quote(str(path))
