"""What systemd and Windows' service manager have in common."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

AGENT, SERVER = "gpufleet-agent", "gpufleet-server"
WINDOWS_LOG = "agent.log"


@dataclass(frozen=True)
class Service:
    # The arguments to `gpufleet`. Every user can see them, so they never hold a secret.
    arguments: Sequence[str]
    # The only folder that the service writes to.
    folder: Path


def command_line(*arguments: str, module: str = "gpufleet_cli") -> list[str]:
    """Return the command that runs gpufleet. -I keeps PYTHONPATH and user packages from root."""
    return [sys.executable, "-I", "-m", module, *arguments]


def state_dir_in(words: Sequence[str]) -> Path | None:
    given = (word.partition("=")[2] for word in words if word.startswith("--state-dir="))
    return next(map(Path, given), None)


class Manager(Protocol):
    """Controls one service. The constructor raises InputError if this system cannot run it."""

    name: str

    def prepare(self, service: Service) -> None:
        """Create what the service needs before any of its code runs."""

    def register(self, service: Service) -> None:
        """Set the service to start at boot, and to restart after a failure."""

    def unregister(self) -> bool:
        """Remove the service, and return True if it existed."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def is_installed(self) -> bool: ...

    def state_dir(self) -> Path | None:
        """Return the folder that the installed agent was given, if that is known."""

    def is_running(self) -> bool: ...

    def last_log_line(self, service: Service) -> str: ...

    def log_hint(self, service: Service) -> str: ...
