"""A running guest with no network, driven through a serial port."""

import json
import socket
import subprocess
import time
from pathlib import Path

# The guest is emulated, and so about twenty times slower. KVM often fails inside a virtual machine.
TIMEOUT_SECONDS = 900


class CheckError(Exception):
    pass


class Guest:
    def __init__(self, base: Path, disk: Path) -> None:
        self._port, guests_port = socket.socketpair()
        self._port.settimeout(TIMEOUT_SECONDS)
        self._replies = self._port.makefile("rb")
        options = {
            "-cpu": "max",
            "-m": "2048",
            "-nic": "none",
            "-display": "none",
            "-monitor": "none",
            "-kernel": str(next(base.glob("boot/vmlinuz-*"))),
            "-initrd": str(next(base.glob("boot/initrd.img-*"))),
            "-append": "root=/dev/vda rw quiet console=ttyS0",
            "-drive": f"file={disk},format=raw,if=virtio,cache=unsafe",
            "-chardev": f"socket,id=port,fd={guests_port.fileno()}",
        }
        command = ["qemu-system-x86_64", "-accel", "tcg"]
        command += [word for option in options.items() for word in option]
        command += ["-serial", f"file:{disk.with_name('console.log')}", "-serial", "chardev:port"]
        with guests_port:
            self._qemu = subprocess.Popen(command, pass_fds=[guests_port.fileno()])

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.wait()
        self._replies.close()
        self._port.close()

    def wait_for_boot(self) -> None:
        if b"ready\n" not in self._replies:
            raise CheckError("QEMU ended before the guest had booted.")

    def attempt(self, script: str) -> tuple[int, str]:
        """Run a bash script as root, and return its exit status and output."""
        self._port.sendall(json.dumps(script).encode() + b"\n")
        status, output = json.loads(self._replies.readline())
        return status, output

    def run(self, script: str) -> str:
        status, output = self.attempt(script)
        if status:
            raise CheckError(f"`{script}` ended with status {status}:\n{output}")
        return output

    def wait_until(self, script: str) -> None:
        """Repeat a script until it succeeds."""
        deadline = time.monotonic() + TIMEOUT_SECONDS / 2
        while self.attempt(script)[0] and time.monotonic() < deadline:
            time.sleep(2)
        self.run(script)
