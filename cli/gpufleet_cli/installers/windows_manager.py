"""A service under Windows' service manager."""

import re
import sys

assert sys.platform == "win32"

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import win32service
import winerror

from gpufleet._internal.settings import system_file
from gpufleet_agent.system import files
from gpufleet_cli.installers.manager import AGENT, WINDOWS_LOG, Service, command_line, state_dir_in
from gpufleet_common.private_files import private_folder, require_trusted_owner
from gpufleet_common.windows_acl import as_os_error, let_only_administrators_change
from gpufleet_proto.errors import InputError

_HOST_MODULE = "gpufleet_cli.service.windows_host"
RESTART_SECONDS = 30
_STOP_SECONDS = 90
_DISPLAY_NAME = "gpufleet agent"
_DESCRIPTION = "Reports this machine's GPUs, drivers and Python environments to gpufleet's server."


class WindowsManager:
    def __init__(self, name: str) -> None:
        if name != AGENT:
            raise InputError("The server's service is for Linux. Install it there.")
        self.name = name
        with as_os_error("The service manager"):
            self._manager = win32service.OpenSCManager(
                None, None, win32service.SC_MANAGER_ALL_ACCESS
            )

    def prepare(self, service: Service) -> None:
        # Otherwise any user could put a settings file there, and so stop the service from starting.
        shared = system_file().parent
        shared.mkdir(exist_ok=True)
        require_trusted_owner(shared)
        let_only_administrators_change(shared)
        private_folder(service.folder, "--state-dir")

    def register(self, service: Service) -> None:
        command = command_line(str(service.folder), *service.arguments, module=_HOST_MODULE)
        config = (
            win32service.SERVICE_WIN32_OWN_PROCESS,
            win32service.SERVICE_AUTO_START,
            win32service.SERVICE_ERROR_NORMAL,
            subprocess.list2cmdline(command),
            None,  # No load order,
            False,  # no tag in it,
            None,  # and no dependencies.
            "LocalSystem",  # It can read every profile,
            None,  # and has no password.
        )
        with self._opened() as handle:
            if handle:
                win32service.ChangeServiceConfig(handle, *config, _DISPLAY_NAME)
            else:
                access = win32service.SERVICE_ALL_ACCESS
                created = win32service.CreateService(
                    self._manager, self.name, _DISPLAY_NAME, access, *config
                )
                win32service.CloseServiceHandle(created)
        # The last action is repeated for every later failure.
        restart = [(win32service.SC_ACTION_RESTART, RESTART_SECONDS * 1000)]
        on_failure = {"ResetPeriod": 86400, "RebootMsg": "", "Command": "", "Actions": restart}
        with self._opened() as handle:
            change = win32service.ChangeServiceConfig2
            change(handle, win32service.SERVICE_CONFIG_DESCRIPTION, _DESCRIPTION)
            change(handle, win32service.SERVICE_CONFIG_FAILURE_ACTIONS, on_failure)

    def unregister(self) -> bool:
        with self._opened() as handle:
            if handle:
                win32service.DeleteService(handle)
            return bool(handle)

    def start(self) -> None:
        with self._opened() as handle:
            win32service.StartService(handle, None)

    def stop(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while (state := self._state()) != win32service.SERVICE_STOPPED:
            if time.monotonic() > deadline:
                raise InputError(f"The service {self.name} does not stop. Restart the machine.")
            if state == win32service.SERVICE_RUNNING:
                # This fails if the service has begun to stop since its state was read.
                with self._opened() as handle, suppress(win32service.error):
                    win32service.ControlService(handle, win32service.SERVICE_CONTROL_STOP)
            time.sleep(0.2)

    def is_installed(self) -> bool:
        with self._opened() as handle:
            return bool(handle)

    def state_dir(self) -> Path | None:
        with self._opened() as handle:
            line = str(win32service.QueryServiceConfig(handle)[3]) if handle else ""
        return state_dir_in([word.replace('"', "") for word in re.findall(r'"[^"]*"|\S+', line)])

    def is_running(self) -> bool:
        return self._state() in (win32service.SERVICE_START_PENDING, win32service.SERVICE_RUNNING)

    def last_log_line(self, service: Service) -> str:
        log = files.read_text_or_empty(self.log_hint(service), limit=4 << 20)
        return log.strip().rpartition("\n")[2]

    def log_hint(self, service: Service) -> str:
        return str(service.folder / WINDOWS_LOG)

    def _state(self) -> int:
        with self._opened() as handle:
            if not handle:
                return win32service.SERVICE_STOPPED
            return int(win32service.QueryServiceStatus(handle)[1])

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Yield the service's handle, or None. A deleted service lingers while a handle is open."""
        with as_os_error(f"The service {self.name}"):
            try:
                access = win32service.SERVICE_ALL_ACCESS
                handle = win32service.OpenService(self._manager, self.name, access)
            except win32service.error as error:
                if error.winerror != winerror.ERROR_SERVICE_DOES_NOT_EXIST:
                    raise
                handle = None
            try:
                yield handle
            finally:
                if handle:
                    win32service.CloseServiceHandle(handle)
