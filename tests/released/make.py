"""Writes what one release stores into a folder. README.md says how to run it."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.as_json import as_json
from gpufleet_server.maintenance.backup import back_up
from gpufleet_server.notify import silences
from tests.support.lab import Lab, postgresql
from tests.support.services import Receiver, wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot
from tests.support.trees import working_env
from tests.support.workstation import Workstation

YEAR_2100 = 4_102_444_800
GOOD, BAD = environment(owner="user01"), environment("vision", TF, OLD_CUDNN, owner="user01")
SETTINGS = """\
http-access = "auto"
silent-after = "10m"
digest-window = "2m"
heartbeat = "30s"
search-interval = "5m"
exclude = ["scratch"]
keep-history = "100000d"

[groups]
room-101 = ["ws-0*"]

[[channel]]
type = "mail"
name = "admins"
to = ["admin@lab.example"]
kinds = ["gpu-fault"]
owners = true

[smtp]
server = "mail.lab.example:587"
from = "gpufleet@lab.example"

[owners]
user01 = "user01@lab.example"
"""


def live_through(lab, receiver):
    speech = environment("speech", "torch==2.5.1", owner="user02")
    lab.host(*(snapshot(one, speech, name="ws-01") for one in (GOOD, BAD, GOOD)))
    pair = [gpu(), gpu(slot=2)]
    lab.host(snapshot(name="ws-02", gpus=pair), snapshot(name="ws-02"))
    lab.host(snapshot(name="ws-01")).reporter.goodbye("shutdown")
    receiver.wait_for(3)
    receiver.status = 503
    host = lab.host(snapshot(GOOD, name="ws-07"), snapshot(BAD, name="ws-07"))
    host.beat(readings=[{"uuid": gpu().uuid, "temperature_celsius": 70}], interval_seconds=30)
    wait_until(lambda: receiver.refused)
    time.sleep(1)
    # So that it is still in force whenever the tests run.
    silences.MAX_SECONDS = YEAR_2100
    lab.ask("CreateSilence", pb.Silence(host="ws-02", reason="Being repaired", ends=YEAR_2100))
    retired = lab.host(snapshot(name="retired"))
    lab.ask("RetireHost", pb.RetireHostRequest(host=retired.state.identity.host_id))
    host.reporter.enqueue(TimedSnapshot(snapshot(BAD, name="ws-07", driver="570.133.07")))
    return host


def real_memory(folder):
    """What a real agent remembers of a home, with the paths of a workstation."""
    station = Workstation(folder).install_driver()
    working_env(station.home / "vision")
    with closing(Lab(folder)) as lab:
        flags = ["--state-dir", folder / "agent", "--scan", station.home, "--once"]
        command = [sys.executable, "-m", "gpufleet_cli", "agent", "--join", lab.token("join")]
        variables = station.variables | {"PYTHONPATH": ":".join(sys.path)}
        subprocess.run([*command, *flags], env=variables, check=True)
    text = (folder / "agent/memory.json").read_text().replace(str(station.home), "/home/user01")
    return json.loads(text.replace(str(station.root), "").replace(str(folder), "/opt"))


def make(target, scratch, database, memory):
    scratch.mkdir()
    with (
        closing(Receiver()) as receiver,
        closing(Lab(scratch, webhook=receiver.url, database=database)) as lab,
    ):
        host = live_through(lab, receiver)
        tokens = {role: lab.token(role) for role in ("join", "viewer", "admin")}
        answers = {
            "hosts": lab.ask("ListHosts", pb.Selection()),
            "alerts": lab.alerts(),
            "history": lab.ask("History", pb.HistoryRequest()),
            "silences": lab.ask("ListSilences", pb.ListSilencesRequest()),
            "actions": lab.ask("ListActions", pb.ListActionsRequest()),
        }
    shutil.copytree(scratch / "server", target / "server")
    shutil.copytree(host.state.folder, target / "agent")
    memory_file = target / "agent/memory.json"
    memory_file.write_text(json.dumps(memory | json.loads(memory_file.read_text()), indent=2))
    (target / "tokens.json").write_text(json.dumps(tokens, indent=2))
    (target / "answers.json").write_text(json.dumps(answers, indent=1, default=as_json))
    if database:
        dump = subprocess.check_output(["pg_dump", "--inserts", "-O", database], text=True)
        lines = [one for one in dump.splitlines() if one and not one.startswith(("--", "\\"))]
        (target / "dump.sql").write_text("\n".join(lines) + "\n")
    back_up(scratch / "server", None, target / "backup.zip")


if __name__ == "__main__":
    out = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as name, postgresql() as new_database:
        remembered = real_memory(Path(name, "real"))
        make(out / "sqlite", Path(name, "sqlite"), None, remembered)
        make(out / "postgresql", Path(name, "postgresql"), new_database(), remembered)
    (out / "gpufleet.toml").write_text(SETTINGS)
