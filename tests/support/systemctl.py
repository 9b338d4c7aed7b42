"""Stands in for systemctl and journalctl: UNIT_FOLDER PROGRAM ARGUMENT...

It runs a unit's ExecStart within its CapabilityBoundingSet. A file `fails` among the units makes
each start end at once, with that file's text in the log.
"""

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil


def running(unit):
    with contextlib.suppress(OSError, psutil.Error):
        process = psutil.Process(int(unit.with_suffix(".pid").read_text()))
        return process if process.status() != psutil.STATUS_ZOMBIE else None
    return None


def start(unit):
    keys = dict(re.findall(r"^(\w+)=(.*)", unit.read_text(), re.MULTILINE))
    kept = [f"+{name[4:].lower()}" for name in keys["CapabilityBoundingSet"].split()]
    limits = ["setpriv", "--no-new-privs", f"--bounding-set={','.join(['-all', *kept])}"]
    command = [*limits, *shlex.split(keys["ExecStart"])]
    if (unit.parent / "fails").exists():
        command = ["cat", unit.parent / "fails"]
    with unit.with_suffix(".log").open("a") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/")
    unit.with_suffix(".pid").write_text(str(process.pid))


def stop(unit):
    if process := running(unit):
        process.terminate()
        while running(unit):
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.1)
    unit.with_suffix(".pid").unlink(missing_ok=True)


def main(folder, program, verb, *rest):
    if program == "journalctl":
        print(Path(folder, f"{verb.partition('=')[2]}.log").read_text().splitlines()[-1])
        return
    unit = Path(folder, rest[-1] if rest else "")
    match verb:
        case "start":
            start(unit)
        case "stop":
            stop(unit)
        case "enable":
            unit.with_suffix(".enabled").touch()
        case "disable":
            unit.with_suffix(".enabled").unlink()
        case "show":
            print("SubState=running" if running(unit) else "SubState=dead")
        case _:
            assert verb == "daemon-reload"


if __name__ == "__main__":
    main(*sys.argv[1:])
