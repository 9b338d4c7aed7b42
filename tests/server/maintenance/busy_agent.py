"""An agent whose machine changes many times a second. Only its probes are made up.

    busy_agent.py FOLDER TOKEN

FOLDER holds the Snapshots to go round (`cycle-N`), and the machine's present step (`step`), which
outlasts the agent as a machine does. Once `stop` is there, it delivers what is left and ends.
"""

import os
import sys
import time
from pathlib import Path

from gpufleet_agent.daemon.reporter import Reporter
from gpufleet_agent.daemon.state import State
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.errors import ServerError
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.tokens import decode_token

# Fewer than the queue holds.
MAX_AHEAD = 20


def note(file, number):
    file.with_suffix(".new").write_text(str(number))
    os.replace(file.with_suffix(".new"), file)


def main(folder, token):
    cycle = [Snapshot.FromString(file.read_bytes()) for file in sorted(folder.glob("cycle-*"))]
    reporter = Reporter(State(folder / "state"), "boot", folder.name, decode_token(token))
    reporter.enrol_if_new(folder.name)
    number, acknowledged = (int((folder / name).read_text()) for name in ("step", "acknowledged"))
    while True:
        snapshot = Snapshot()
        snapshot.CopyFrom(cycle[number % len(cycle)])
        snapshot.host.kernel = str(number)
        reporter.enqueue(taken := TimedSnapshot(snapshot))
        try:
            reporter.send(taken, HeartbeatRequest())
            note(folder / "acknowledged", acknowledged := number)
        except ServerError:
            time.sleep(0.1)
        if (folder / "stop").exists():
            if acknowledged == number:
                return
        elif number - acknowledged < MAX_AHEAD:
            note(folder / "step", number := number + 1)
        time.sleep(0.02)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
