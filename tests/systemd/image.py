"""Builds the guest's disk: Debian 12, gpufleet's wheels, a stand-in driver and one environment."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.trees import cudnn_wheel, working_env, write, write_all
from tools.stand_in import Card, StandInDriver

CHECKOUT = Path(__file__).parents[2]
ENVIRONMENT = "/home/user1/vision"
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
INPUTS = "/root/inputs"
_PACKAGES = (
    "systemd-sysv,dbus,libpam-systemd,udev,linux-image-cloud-amd64,python3,python3-venv,procps,curl"
)
_CONSOLE_UNIT = """\
[Service]
ExecStart=/usr/bin/python3 /root/console.py
Restart=always

[Install]
WantedBy=multi-user.target
"""
# Driver 590 drops the guest's card.
_DRIVER_PACKAGE = """\
Package: libcuda1
Version: 590.48.01-1
Architecture: amd64
Maintainer: test <test@lab.example>
Description: an empty stand-in
"""


def base_system(cache: Path) -> Path:
    """Return Debian's root file system, which is downloaded once and kept in `cache`."""
    base = cache / "debian-12"
    if not base.exists():
        partial = cache / "debian-12.partial"
        shutil.rmtree(partial, ignore_errors=True)
        cache.mkdir(parents=True, exist_ok=True)
        _run(
            "mmdebstrap", "-q", "--variant=important", f"--include={_PACKAGES}", "bookworm", partial
        )
        partial.rename(base)
    return base


def build_disk(base: Path, scratch: Path) -> Path:
    root, disk = scratch / "root", scratch / "disk.img"
    _run("cp", "-a", base, root)
    write_all(
        root,
        {
            "etc/hostname": "ws-01\n",
            "etc/hosts": "127.0.0.1 localhost\n127.0.1.1 ws-01\n",
            "etc/fstab": "/dev/vda / ext4 defaults 0 1\n",
            "etc/systemd/system/console.service": _CONSOLE_UNIT,
            "root/console.py": Path(__file__).with_name("console.py").read_text(),
        },
    )
    _run("chroot", root, "systemctl", "-q", "enable", "console")
    _add_driver(root)
    _add_environment(root)
    _add_inputs(root / INPUTS[1:])
    _install_gpufleet(root)
    _run("mkfs.ext4", "-q", "-d", root, disk, "4G")
    shutil.rmtree(root)
    return disk


def _add_driver(root: Path) -> None:
    card = Card("NVIDIA GeForce GTX 1080 Ti", "6.1")
    StandInDriver(root / LIBRARIES[1:]).install("580.95.05", [card])
    _run("chroot", root, "ldconfig")


def _add_environment(root: Path) -> None:
    _run("chroot", root, "useradd", "--create-home", "--shell=/bin/bash", "user1")
    folder = working_env(root / ENVIRONMENT[1:]).path
    activate = folder / "bin/activate"
    write(activate, activate.read_text().replace(str(root), ""))
    write(folder / "pyvenv.cfg", "home = /usr/bin\n" + (folder / "pyvenv.cfg").read_text())
    (folder / "bin/python").unlink()
    (folder / "bin/python").symlink_to("/usr/bin/python3")
    _run("chroot", root, "chown", "-R", "user1:", ENVIRONMENT)
    _run("chroot", root, "chmod", "700", "/home/user1")


def _add_inputs(folder: Path) -> None:
    for version in ("9.1.0.70", "9.3.0.75"):
        write_all(folder / f"cudnn-{version}", cudnn_wheel(version, "12.5"))
    write(folder / "libcuda1/DEBIAN/control", _DRIVER_PACKAGE)
    _run("dpkg-deb", "--build", folder / "libcuda1")


def _install_gpufleet(root: Path) -> None:
    """Install from wheels as the manual says, but before the boot, which saves minutes."""
    uv, wheels = [sys.executable, "-m", "uv", "-q"], root / INPUTS[1:] / "wheels"
    _run(*uv, "build", "--wheel", "-o", wheels, CHECKOUT)
    (wheel,) = wheels.glob("gpufleet-*.whl")
    for_guest = ["--python-version=3.11", "--only-binary=:all:"]
    _run(*uv, "tool", "run", "pip", "download", "-qq", "-d", wheels, *for_guest, f"{wheel}[server]")
    _run("chroot", root, "/usr/bin/python3", "-m", "venv", "/opt/gpufleet")
    offline = ["--isolated", "--no-index", f"--find-links={INPUTS}/wheels"]
    _run("chroot", root, "/opt/gpufleet/bin/pip", "install", *offline, "gpufleet[server]")


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
