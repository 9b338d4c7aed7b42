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
    # Those of `gpufleet`. Every user can see them, so they never hold a secret.
    arguments: Sequence[str]
    # The one place where it writes.
    folder: Path


def command_line(*arguments: str, module: str = "gpufleet_cli") -> list[str]:
    """-I keeps PYTHONPATH and the caller's own packages out of a program that root runs."""
    return [sys.executable, "-I", "-m", module, *arguments]


class Manager(Protocol):
    """Of one service. Making one raises InputError if this system cannot run it."""

    name: str

    def prepare(self, service: Service) -> None:
        """Makes what the service needs before anything of it runs."""

    def register(self, service: Service) -> None:
        """To start at boot, and again after a failure."""

    def unregister(self) -> bool:
        """Whether there was one."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def is_running(self) -> bool: ...

    def last_words(self, service: Service) -> str: ...

    def log_hint(self, service: Service) -> str: ...
