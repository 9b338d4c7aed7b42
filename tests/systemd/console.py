"""In the guest: run each script that comes on the second serial port, and send back its result."""

import json
import subprocess
import tty

with open("/dev/ttyS1", "rb") as scripts, open("/dev/ttyS1", "w", buffering=1) as replies:
    tty.setraw(scripts)
    print("\nready", file=replies)
    for line in scripts:
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", json.loads(line)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        print(json.dumps([done.returncode, done.stdout]), file=replies)
