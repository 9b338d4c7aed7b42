"""Sets a service up, starts it, and checks that it works."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from gpufleet_agent.daemon.state import State
from gpufleet_agent.system import files
from gpufleet_cli.exit_status import SERVER_FAILED
from gpufleet_cli.installers.manager import Manager, Service, command_line
from gpufleet_proto.agent_pb2 import Token
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.tokens import encode_token, split_address

START_SECONDS = 120.0
# If its port is taken, the server seems to answer until it exits.
_SERVER_STEADY_SECONDS = 5.0


def install_agent(manager: Manager, service: Service, join: Token | None) -> dict[str, Any]:
    """Join the fleet, then start the service, which therefore never needs the token.

    If joining fails, an existing service carries on as it was.
    """
    manager.prepare(service)
    was_running = manager.is_running()
    manager.stop()
    started = time.monotonic()
    try:
        report = _report_once(service, join)
    except BaseException:
        if was_running:
            manager.start()
        raise
    # The service repeats that scan, with a smaller share of the machine.
    seconds = START_SECONDS + 5 * (time.monotonic() - started)
    has_reported = _expect_report(service)
    manager.register(service)
    manager.start()
    if not _wait_for(has_reported, manager, service, seconds):
        raise ServerError(
            f"{manager.name} runs, but has not reported in {seconds:.0f} s. It will keep trying. "
            f"See {manager.log_hint(service)}"
        )
    return report


def install_server(manager: Manager, service: Service, listen: str) -> None:
    manager.prepare(service)
    manager.stop()
    manager.register(service)
    manager.start()
    steady = time.monotonic() + _SERVER_STEADY_SECONDS
    if not _wait_for(
        lambda: time.monotonic() > steady and _accepts(listen), manager, service, START_SECONDS
    ):
        raise ServerError(
            f"{manager.name} runs, but does not answer at {listen}. See {manager.log_hint(service)}"
        )


def _report_once(service: Service, join: Token | None) -> dict[str, Any]:
    """Run the service's command once. The token goes in a variable, which only root can see."""
    variables = {n: value for n, value in os.environ.items() if not n.startswith("GPUFLEET_")}
    result = subprocess.run(
        command_line(*service.arguments, "--once", "--json"),
        env=variables | ({"GPUFLEET_JOIN": encode_token(join)} if join else {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2].removeprefix("gpufleet: ")
        error_type = ServerError if result.returncode == SERVER_FAILED else InputError
        raise error_type(reason or f"The agent ended with status {result.returncode}.")
    return dict(json.loads(result.stdout))


def _expect_report(service: Service) -> Callable[[], bool]:
    """Clear the saved digest to force a report, and return a test for the server's reply."""
    with closing(State(service.folder)) as state:
        state.memory.digest = b""
        state.save_memory()
    memory = str(service.folder / "memory.json")
    before = files.fingerprint_of(memory)

    def has_reported() -> bool:
        # On Windows, the agent cannot replace a file that is open.
        if files.fingerprint_of(memory) == before:
            return False
        return "digest" in json.loads(files.read_text_or_empty(memory, limit=64 << 20) or "{}")

    return has_reported


def _accepts(listen: str) -> bool:
    host, port = split_address(listen)
    try:
        local_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        socket.create_connection((local_host, port), timeout=2).close()
    except OSError:
        return False
    return True


def _wait_for(
    works: Callable[[], bool], manager: Manager, service: Service, seconds: float
) -> bool:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(0.5)
        if not manager.is_running():
            reason = manager.last_log_line(service).removeprefix("gpufleet: ")
            raise InputError(
                f"{manager.name} is installed, but stopped at once: "
                f"{reason or 'it gave no reason.'} See {manager.log_hint(service)}"
            )
        if works():
            return True
    return False
