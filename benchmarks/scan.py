"""The first scan of 50 real environments in homes of 500,000 other files, and a rescan.

The first scan is a whole `gpufleet agent` process up to its first Snapshot, children included,
searching everywhere as it does by default; its peer is one `import tensorflow` with a listing of
GPUs. The rescan is timed inside such a process, in CPU time, and has two parts: a stat of every
path that any environment's facts rest on, and the search for new environments. An audit hook counts
the libraries that it opens and the children that it starts. The three take turns, five times, with
a warm file cache, and each figure is a median.
`benchmarks.homes` describes the homes.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.homes import LIST_GPUS, BusyWorkstation, station_with_two_gpus
from benchmarks.usage import median, times_of

_FIRST_SCAN = """
import sys
import gpufleet_cli.commands.agent
from gpufleet_agent.daemon.observer import Observer
from gpufleet_agent.scanning.scope import Scope
from gpufleet_proto.scan_pb2 import AgentMemory
observer = Observer(Scope(exclude=tuple(sys.argv[1:])), AgentMemory(), lambda: None)
"""
_RESCANS = """
import json, statistics, time
opened = []
def audit(event, arguments):
    if event == "subprocess.Popen" or (event == "open" and ".so" in str(arguments[0])):
        opened.append(str(arguments[0]))
def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started
sys.addaudithook(audit)
before = observer.latest
parts = (lambda: observer.poll_for_changes(in_full=True), observer.rediscover)
poll, search = (statistics.median(seconds(part) for _ in range(7)) for part in parts)
assert observer.latest is before and not observer._scanner.wanted
read = sum(bool(env.folders) for env in before.snapshot.environments)
print(json.dumps({"read": read, "poll": poll, "search": search, "opened": len(opened)}))
"""


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    busy, variables = BusyWorkstation(work, quick), station_with_two_gpus(work).variables
    rescanning = busy.inside(sys.executable, "-c", _FIRST_SCAN + _RESCANS, *busy.exclude)
    scanning = busy.inside(sys.executable, "-c", _FIRST_SCAN, *busy.exclude)
    importing: list[str | Path] = [busy.tensorflow / "bin/python", "-c", LIST_GPUS]
    subprocess.run(importing, env=variables, check=True, capture_output=True)
    rounds, rescans = [], []
    for _ in range(1 if quick else 5):
        rescans.append(json.loads(subprocess.check_output(rescanning, env=variables)))
        rounds.append((times_of(scanning, variables), times_of(importing, variables)))
    assert all(rescan["read"] == busy.environments for rescan in rescans), rescans
    poll, search = (
        statistics.median(rescan[part] for rescan in rescans) for part in ("poll", "search")
    )
    first, peer = (median(list(runs)) for runs in zip(*rounds, strict=True))
    yield Figure(
        f"first scan of {busy.environments} environments among {busy.files:,} other files",
        str(first),
        f"import tensorflow: {peer}",
        "no slower",
        first.wall <= peer.wall,
    )
    opened = sum(rescan["opened"] for rescan in rescans)
    yield Figure(
        "rescan of every environment, and the search for new ones",
        f"{poll * 1000:.0f} and {search * 1000:.0f} ms of CPU; {opened} libraries or children",
        f"the first scan: {first.cpu / (poll + search):.0f} times as much CPU",
        "opens no library, starts no child",
        not opened,
    )
