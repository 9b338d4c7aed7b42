"""What the long-running commands share."""

import logging
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING, Any

from gpufleet._internal.settings import default_dir
from gpufleet_agent.system import runtime
from gpufleet_cli.parsing.settings import tables

if TYPE_CHECKING:
    from gpufleet_server.settings import ServerSettings

# A Windows service gets no signals, and sets this itself.
STOP = threading.Event()


def start_logging() -> None:
    log_format = "%(message)s" if _logs_to_journal() else "%(asctime)s %(message)s"
    logging.basicConfig(format=log_format, datefmt="%Y-%m-%d %H:%M:%S")
    for package in ("gpufleet_agent", "gpufleet_cli", "gpufleet_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    # It warns of each lost connection, and the server says so once.
    logging.getLogger("psycopg").setLevel(logging.ERROR)


def _logs_to_journal() -> bool:
    """Return True if stderr is the journal, which adds timestamps itself."""
    try:
        stderr = os.fstat(2)
    except OSError:
        return False
    # Children inherit the variable, so it must name this very file.
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


def stop_signal() -> threading.Event:
    def handle(number: int, _frame: object) -> None:
        STOP.set()
        # A second signal ends the program at once.
        signal.signal(number, signal.SIG_DFL)

    if threading.current_thread() is threading.main_thread():
        for number in runtime.STOP_SIGNALS:
            signal.signal(number, handle)
    return STOP


def exit_now() -> None:
    """Exit at once: Python would wait for abandoned queries, then be slow to free a fleet.

    Call it only when everything is closed.
    """
    if threading.current_thread() is threading.main_thread():
        sys.stdout.flush()
        os._exit(0)


def server_settings(**flags: Any) -> "ServerSettings":
    from gpufleet_server.settings import ServerSettings

    flags["data_dir"] = flags["data_dir"] or default_dir("server")
    return ServerSettings(tables=tables(), **flags)
