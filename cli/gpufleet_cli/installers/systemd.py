"""A service under systemd."""

import os
import re
import shlex
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

from gpufleet_cli.installers.manager import SERVER, Service, command_line, state_dir_in
from gpufleet_common.private_files import private_folder
from gpufleet_proto.errors import InputError

SERVER_USER = "gpufleet"


def unit_text(name: str, service: Service) -> str:
    """Return the shipped unit, filled in with this Python and the service's folder."""
    # systemd expands variables only in commands.
    command = [_quoted(word).replace("$", "$$") for word in command_line(*service.arguments)]
    values = {"ExecStart": " ".join(command), "ReadWritePaths": _quoted(str(service.folder))}
    shipped = (files("gpufleet_cli") / "service" / f"{name}.service").read_text("utf-8")
    return re.sub(
        rf"^({'|'.join(values)})=.*",
        lambda line: f"{line[1]}={values[line[1]]}",
        shipped,
        flags=re.M,
    )


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise InputError(f"A systemd unit cannot hold {word!r}. Choose a plainer name.")
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w/.=:+%$-]+", word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


class Systemd:
    def __init__(self, name: str, unit_dir: Path) -> None:
        self.name = name
        self._unit = unit_dir / f"{name}.service"
        try:
            _run("systemctl", "show", "--property=Version")
        except InputError:
            raise InputError(
                "systemd is not running here. In WSL, set systemd=true under [boot] in "
                "/etc/wsl.conf. Elsewhere, have this system's own supervisor run "
                f"`gpufleet {name.partition('-')[2]}`."
            ) from None
        if self._unit.is_symlink():
            raise InputError(
                f"{self._unit} is masked or a link. Undo that first: systemctl unmask {name}"
            )

    def prepare(self, service: Service) -> None:
        unit_text(self.name, service)
        # The server's user must be able to enter the parent folder, whatever root's umask.
        if not service.folder.parent.exists():
            service.folder.parent.mkdir(parents=True)
            service.folder.parent.chmod(0o755)
        private_folder(service.folder, "--data-dir" if self.name == SERVER else "--state-dir")
        if self.name == SERVER:
            _chown_to_server(service.folder)
            _try_as_server(service)

    def register(self, service: Service) -> None:
        self._unit.write_text(unit_text(self.name, service), "utf-8")
        self._unit.chmod(0o644)
        _run("systemctl", "daemon-reload")
        self._systemctl("enable")

    def unregister(self) -> bool:
        if not self._unit.exists():
            return False
        self._systemctl("disable")
        self._unit.unlink()
        _run("systemctl", "daemon-reload")
        return True

    def start(self) -> None:
        self._systemctl("start")

    def stop(self) -> None:
        # A unit that is waiting to restart is not running, but must be stopped too.
        if self._unit.exists() or self.is_running():
            self._systemctl("stop")

    def is_installed(self) -> bool:
        return self._unit.exists()

    def state_dir(self) -> Path | None:
        try:
            lines = re.findall(r"^ExecStart=(.*)", self._unit.read_text("utf-8"), re.M)
            words = shlex.split(" ".join(lines).replace("%%", "%").replace("$$", "$"))
        except (OSError, ValueError):
            return None
        return state_dir_in(words)

    def is_running(self) -> bool:
        return self._systemctl("show", "--property=SubState").strip() == "SubState=running"

    def last_log_line(self, service: Service) -> str:
        try:
            lines = _run(
                "journalctl", f"--identifier={self.name}", "--lines=1", "--output=cat", "-q"
            )
        except InputError:
            return ""
        return lines.strip()

    def log_hint(self, service: Service) -> str:
        return f"journalctl -u {self.name}"

    def _systemctl(self, *words: str) -> str:
        return _run("systemctl", *words, self._unit.name)


def _chown_to_server(folder: Path) -> None:
    """Give the folder to the server's user. Root may have run the server here before."""
    names = set(os.listdir(folder)) - {"lost+found"}
    if names and "ca" not in names:
        raise InputError(
            f"{folder} holds other things than a server's data, and would be given to the user "
            f"{SERVER_USER}. Choose a folder of its own with --data-dir."
        )
    try:
        _run("id", SERVER_USER)
    except InputError:
        no_login = ("--home-dir", "/nonexistent", "--shell", "/usr/sbin/nologin")
        _run("useradd", "--system", "--user-group", "--no-create-home", *no_login, SERVER_USER)
    # Links inside are not followed: the server may have made them.
    _run("chown", "-R", "-P", f"{SERVER_USER}:", str(folder.resolve()))


def _try_as_server(service: Service) -> None:
    """Check that the server's user can run this Python and read the settings."""
    try:
        _run("runuser", "-u", SERVER_USER, "--", *command_line(*service.arguments, "--help"))
    except _CommandError as error:
        raise InputError(
            f"The server runs as the user {SERVER_USER}, who must be able to read this "
            f"installation, its Python and the settings file. Tried as that user: {error.last_line}"
        ) from None


class _CommandError(InputError):
    def __init__(self, command: str, output: str) -> None:
        self.last_line = output.strip().rpartition("\n")[2].removeprefix("gpufleet: ")
        super().__init__(f"`{command}` failed: {' '.join(output.split())}")


def _run(program: str, *arguments: str) -> str:
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    executable = shutil.which(program, path=path)
    if not executable:
        raise InputError(f"{program} is not installed, and a service needs it.")
    result = subprocess.run(
        [executable, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        raise _CommandError(" ".join([program, *arguments]), result.stderr)
    return result.stdout
