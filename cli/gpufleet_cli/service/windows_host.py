"""The process that Windows' service manager starts: FOLDER agent FLAG...

Windows gives it 30 s to report, even on a slow disk at boot, and does not try again. So the agent
is imported only after that.
"""

import sys

assert sys.platform == "win32"

import logging
import os
from logging.handlers import RotatingFileHandler
from pathlib import Path

import servicemanager
import win32process
import win32service
import win32serviceutil

from gpufleet_cli.installers.manager import AGENT, WINDOWS_LOG
from gpufleet_common.private_files import private_folder
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.text import printable

_LOG_BYTES = 1 << 20
_STOP_MILLISECONDS = 20_000

log = logging.getLogger("gpufleet_cli.service")


class AgentService(win32serviceutil.ServiceFramework):
    _svc_name_ = AGENT

    def GetAcceptedControls(self) -> int:
        # By the time of the ordinary notice of a shutdown, the network may be gone.
        early = win32service.SERVICE_ACCEPT_PRESHUTDOWN
        return win32service.SERVICE_ACCEPT_STOP | win32service.SERVICE_ACCEPT_SHUTDOWN | early

    def SvcStop(self) -> None:
        self.ReportServiceStatus(win32service.SERVICE_STOP_PENDING, _STOP_MILLISECONDS)
        from gpufleet_cli.serving import STOP

        STOP.set()

    SvcShutdown = SvcStop

    def SvcOtherEx(self, control: int, event_type: int, data: object) -> None:
        if control == win32service.SERVICE_CONTROL_PRESHUTDOWN:
            self.SvcStop()

    def SvcDoRun(self) -> None:
        try:
            _log_to(Path(sys.argv[1]))
            _run(sys.argv[2:])
        except Exception as error:
            is_expected = isinstance(error, InputError | ServerError | OSError)
            log.error("%s", printable(str(error)), exc_info=not is_expected)
            try:
                servicemanager.LogErrorMsg(printable(str(error)))
            finally:
                # Windows restarts only a service that ends without saying that it has stopped.
                os._exit(1)
        log.info("Stopped")


def _log_to(folder: Path) -> None:
    file = private_folder(folder, "--state-dir") / WINDOWS_LOG
    handler = RotatingFileHandler(file, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8")
    logging.basicConfig(
        handlers=[handler], format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S"
    )


def _run(arguments: list[str]) -> None:
    from gpufleet_cli.main import gpufleet

    # Its children inherit this.
    process = win32process.GetCurrentProcess()
    win32process.SetPriorityClass(process, win32process.BELOW_NORMAL_PRIORITY_CLASS)
    gpufleet.main(arguments, "gpufleet", standalone_mode=False)


if __name__ == "__main__":
    servicemanager.Initialize(AGENT, None)
    servicemanager.PrepareToHostSingle(AgentService)
    servicemanager.StartServiceCtrlDispatcher()  # type: ignore[no-untyped-call]
