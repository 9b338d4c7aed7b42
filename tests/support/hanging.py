"""A mount that never answers, seen only by the commands of one workstation."""

import os
import subprocess
import sys

from tests.support.programs import missing, require, require_root
from tests.support.trees import write

# A FUSE mount with nothing behind it. Every call waits, as it does when an NFS server has gone.
_HOLDER = """
import ctypes, os, sys
libc, devices = ctypes.CDLL(None), {}
print("ready", flush=True)
for line in sys.stdin.buffer:
    point = line.strip()
    if point in devices:
        os.close(devices.pop(point))
        print(libc.umount2(point, 2), flush=True)
    else:
        devices[point] = os.open("/dev/fuse", os.O_RDWR)
        options = b"fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other" % devices[point]
        print(libc.mount(b"none", point, b"fuse", 0, options), flush=True)
"""


class HangingMounts:
    """Makes the workstation's later commands run in a mount namespace of their own."""

    def __init__(self, station):
        require_root()
        if not os.path.exists("/dev/fuse"):
            missing("/dev/fuse")
        self._holder = subprocess.Popen(
            [require("unshare"), "--mount", sys.executable, "-c", _HOLDER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._holder.stdout.readline() == "ready\n"
        enter = f"{require('nsenter')} --mount --target {self._holder.pid}"
        script = f'#!/bin/sh\nexec {enter} {station.program} "$@"\n'
        station.program = str(write(station.folder / "gpufleet-inside", script))
        os.chmod(station.program, 0o755)

    def toggle(self, folder):
        """Cover the folder with a hanging mount, or uncover it again."""
        print(folder, file=self._holder.stdin, flush=True)
        assert self._holder.stdout.readline() == "0\n"

    def close(self):
        self._holder.communicate()
