"""What an earlier release stored opens whole."""

import json
from contextlib import closing

import pytest

from gpufleet._internal.rpc import ask
from gpufleet_agent.daemon.reporter import Reporter
from gpufleet_agent.daemon.state import State
from gpufleet_agent.daemon.timed_snapshot import TimedSnapshot
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.agent_pb2 import HeartbeatRequest
from gpufleet_proto.tokens import decode_token
from gpufleet_server.maintenance.restore import restore
from tests.server.maintenance.releases import (
    RELEASES,
    Released,
    assert_answers_as_then,
    pointing_at,
)
from tests.support.services import Server
from tests.support.snapshots import environment, snapshot


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def released(request, open_folder, database_url):
    return Released(request.param, open_folder, database_url)


def test_its_hosts_history_alerts_silences_and_tokens_are_all_there(released, new_lab):
    lab = new_lab(database=released.database)
    assert_answers_as_then(released, lab.server.grpc_address)
    admin, join = (
        pointing_at(released.tokens[role], lab.server.grpc_address) for role in ("admin", "join")
    )
    (silence,) = ask(admin, "ListSilences", pb.ListSilencesRequest())
    assert ask(admin, "EndSilence", pb.EndSilenceRequest(id=silence.id))
    with closing(State(released.folder / "newcomer")) as state:
        with closing(Reporter(state, "boot", "other hardware", decode_token(join))) as reporter:
            reporter.enrol_if_new("ws-08")
        assert state.identity.host_id


@pytest.mark.parametrize(
    "release",
    [release for release in RELEASES if (release / "sqlite/backup.zip").exists()],
    ids=lambda path: path.name,
)
def test_its_backup_is_restored_whole(release, open_folder, database_url, new_lab):
    released = Released(release, open_folder / "old", database_url)
    restore(released.backup, open_folder / "server", None, replace=False)
    lab = new_lab()
    assert_answers_as_then(released, lab.server.grpc_address, lab.admin)


def test_its_unsent_message_goes_and_its_agent_resolves_that_alert(released, new_lab, receiver):
    lab = new_lab(database=released.database, webhook=receiver.url)
    (unsent,) = receiver.wait_for(1)
    assert (unsent["host"], unsent["state"]) == ("ws-07", "firing")
    with closing(State(released.agent_folder(lab.server.grpc_address))) as state:
        queued = len(list(state.folder.glob("queue/*")))
        assert state.memory.environments["/home/user01/vision"].frameworks
        assert state.memory.gpus[0].compute_capability == "8.6"
        with closing(Reporter(state, "first", "hardware", None)) as reporter:
            reporter.send(TimedSnapshot(snapshot(environment(owner="user01"))), HeartbeatRequest())
        assert state.memory.sequence == 3 + queued
    assert [(body["id"], body["state"]) for body in receiver.wait_for(2)[1:]] == [
        (unsent["id"], "resolved")
    ]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_real_programs_take_its_settings_and_folders(release, station, started):
    released = Released(release, station.folder, None)
    station.variables["GPUFLEET_CONFIG"] = str(release / "gpufleet.toml")
    server = started(Server(station))
    assert len(server.ask("hosts", "--group", "room-101")["hosts"]) == 4
    agent = released.agent_folder(server.address)
    host_id = json.loads((agent / "identity.json").read_text())["host_id"]
    done = station.run("agent", "--state-dir", agent, "--scan", station.home, "--once")
    assert done.returncode == 0, done.stderr
    assert host_id in [host["id"] for host in server.ask("hosts")["hosts"]]
