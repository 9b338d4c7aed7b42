"""The checks of `service status`: the agent's service, and then its way to the server."""

import sys
from pathlib import Path

from gpufleet_agent.daemon.diagnosis import JOIN, Check, diagnose
from gpufleet_agent.daemon.state import read_token
from gpufleet_cli import exit_status
from gpufleet_cli.installers.manager import Manager, Service

_ORDER = ("service", "name", "port", "certificate", "clock", "token", "reports")


def checks_of(manager: Manager | None, folder: Path) -> tuple[str | None, list[Check]]:
    """Return the server's address and every check. Those after a failure are "skipped"."""
    token = read_token(folder)
    not_joined = Check("token", "failed", f"This host has not joined a server (in {folder}).", JOIN)
    address, found = diagnose(token) if token else (None, [not_joined])
    is_heard = found[-1][:2] == ("reports", "ok")
    made = {check.check: check for check in (_service(manager, folder, is_heard), *found)}
    return address, [made.get(name, Check(name, "skipped", "Not checked.")) for name in _ORDER]


def exit_status_of(checks: list[Check]) -> int:
    if failed := {check.check for check in checks if check.status == "failed"}:
        is_local = failed <= {"service", "reports"}
        return exit_status.BROKEN if is_local else exit_status.SERVER_FAILED
    return exit_status.FINE if checks[-1].status == "ok" else exit_status.NOT_JUDGED


def _service(manager: Manager | None, folder: Path, is_heard: bool) -> Check:
    if not manager:
        return Check("service", "skipped", "There is no service manager to ask.")
    service = Service([], folder)
    log = manager.log_hint(service)
    if manager.is_running():
        return Check("service", "ok", f"{manager.name} is running. Its log: {log}")
    if not manager.is_installed():
        # An agent may be run by hand, or by another supervisor.
        status = "warning" if is_heard else "failed"
        summary = f"{manager.name} is not installed."
        return Check("service", status, summary, "Run `gpufleet service install`.")
    last = manager.last_log_line(service)
    summary = f"{manager.name} is not running." + (f" It last logged: {last}" if last else "")
    start = "net start" if sys.platform == "win32" else "systemctl start"
    return Check("service", "failed", summary, f"Run `{start} {manager.name}`. Its log: {log}")
