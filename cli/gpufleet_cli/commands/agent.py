import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from gpufleet._internal.inputs.text_files import name_of, read_text
from gpufleet._internal.local_scan import scope_of
from gpufleet._internal.settings import default_dir
from gpufleet_agent.daemon.agent import Agent, AgentSettings
from gpufleet_agent.daemon.state import has_joined
from gpufleet_cli.parsing.options import FOLDER, Parsed, agent_options, json_option
from gpufleet_cli.parsing.settings import Decorated, config_option, setting
from gpufleet_cli.parsing.unused_flags import was_typed
from gpufleet_cli.render.output import print_json
from gpufleet_cli.serving import start_logging, stop_signal
from gpufleet_common import heap
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.errors import InputError
from gpufleet_proto.text import counted, printable
from gpufleet_proto.tokens import decode_token, is_token

log = logging.getLogger(__name__)


def _token(text: str) -> Token:
    if not is_token(text) and os.path.isfile(text):
        raise InputError("That is a file. Give it to --join-file.")
    return decode_token(text)


def join_options(function: Decorated) -> Decorated:
    token = setting(
        "--join",
        type=Parsed("token", _token),
        help="The token itself, which process lists then show. Better: --join-file.",
    )
    file = setting(
        "--join-file",
        metavar="FILE",
        help="Holds the token from `gpufleet token create`; - is standard input, or a prompt. "
        "Needed the first time.",
    )
    return token(file(function))


def token_to_join(join: Token | None, join_file: str | None, state_dir: Path) -> Token | None:
    if was_typed("join") and was_typed("join_file"):
        raise InputError("Give --join-file or --join, not both.")
    if not join_file or (join and not was_typed("join_file")):
        return join
    if is_token(join_file):
        raise InputError(
            "--join-file takes the name of a file, or - for standard input: "
            "echo TOKEN | gpufleet ... --join-file -"
        )
    # The file may be deleted once the host has joined.
    if join_file != "-" and has_joined(state_dir) and not os.path.exists(join_file):
        return None
    if join_file == "-" and sys.stdin.isatty():
        text = click.prompt("Join token", default="", show_default=False, hide_input=True, err=True)
    else:
        text = read_text(join_file)
    if text.strip():
        return decode_token(text.strip())
    if not has_joined(state_dir):
        raise InputError(f"{name_of(join_file)} is empty. Give it `gpufleet token create`'s token.")
    return None


@click.command("agent")
@setting("--state-dir", type=FOLDER, help="Where it keeps its credential.")
@join_options
@click.option("--once", is_flag=True, help="Report and exit.")
@agent_options
@config_option
@json_option
def command(
    state_dir: Path | None,
    join: Token | None,
    join_file: str | None,
    once: bool,
    scan: Sequence[str],
    exclude: Sequence[str],
    host_root: str,
    heartbeat: float,
    search_interval: float,
    as_json: bool,
) -> None:
    """Report this workstation to the server, and each change to it.

    Run it as root, or as a Windows service, to cover every user. It reads each one's files with
    that user's rights, and runs nothing of theirs.
    """
    heap.share_one_heap()
    heap.return_freed_buffers()
    start_logging()
    if once:
        logging.getLogger(Agent.__module__).setLevel(logging.WARNING)
    scope = scope_of(scan, exclude, host_root)
    state_dir = state_dir or default_dir("agent")
    join = token_to_join(join, join_file, state_dir)
    # After any prompt, which Ctrl-C must end.
    stop = stop_signal()
    agent = Agent(AgentSettings(state_dir, scope, join, heartbeat, search_interval))
    # One at a time, as the daemon would keep the memory that all of them take at once.
    unpacked = (packed.unpack() for packed in agent.latest.environments.values())
    environments = sum(not environment.HasField("image") for environment in unpacked)
    gpus = len(agent.latest.rest.gpus)
    summary = f"{counted(gpus, 'GPU')} and {counted(environments, 'environment')}"
    for gap in agent.latest.rest.not_scanned:
        if gap.path in scope.paths:
            log.warning("Not scanned: %s", printable(f"{gap.path}: {gap.reason}"))
    if once:
        agent.report_once()
    else:
        log.info("Watching %s", summary)
        agent.run(stop)
    # Skipped after a crash, so that the server sees the host as silent.
    agent.close("once" if once else "shutdown")
    if once and as_json:
        print_json(server=agent.server_address, gpus=gpus, environments=environments)
    elif once:
        click.echo(f"Reported {summary} to {agent.server_address}.")
