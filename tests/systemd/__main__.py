"""python -m tests.systemd"""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
import platformdirs

from tests.systemd.guest import CheckError, Guest
from tests.systemd.image import base_system, build_disk
from tests.systemd.steps import STEPS, UNITS

_PROGRAMS = ("qemu-system-x86_64", "mmdebstrap", "mkfs.ext4", "gcc")


@click.command()
def main() -> None:
    """Install, use, kill, reboot and remove both services under real systemd.

    Run it as root on Debian, on x86-64. Nothing is installed on this machine.
    """
    if os.geteuid() or not all(map(shutil.which, _PROGRAMS)):
        raise click.ClickException(
            "Run it as root, after: apt-get install qemu-system-x86 mmdebstrap e2fsprogs gcc"
        )
    with tempfile.TemporaryDirectory(prefix="gpufleet-systemd-") as scratch:
        try:
            base = base_system(platformdirs.user_cache_path("gpufleet-tests"))
            with closing(Guest(base, build_disk(base, Path(scratch)))) as guest:
                guest.wait_for_boot()
                _run_steps(guest)
        except (CheckError, OSError, subprocess.CalledProcessError) as error:
            raise click.ClickException(str(error)) from None
    print(f"{len(STEPS)} passed, 0 failed")


def _run_steps(guest: Guest) -> None:
    for step in STEPS:
        started = time.monotonic()
        try:
            step(guest)
        except CheckError:
            print(f"FAILED  {step.__doc__}")
            print(guest.run(f"journalctl --lines=40 --unit={UNITS[0]} --unit={UNITS[1]}"))
            raise
        print(f"passed  {step.__doc__} ({time.monotonic() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
