"""A restore gives back no access that was taken away, and a backup holds no secret."""

import zipfile
from contextlib import closing

import pytest

from gpufleet._internal.rpc import ask
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import ServerError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.maintenance.backup import back_up
from gpufleet_server.maintenance.restore import restore
from gpufleet_server.security import tokens
from gpufleet_server.store import credentials
from tests.server.maintenance.rig import BROKEN, step
from tests.support.lab import Lab
from tests.support.snapshots import environment


def state_of(lab, token):
    with lab.server.database.reading() as connection:
        return credentials.caller_by_secret(connection, decode_token(token).secret).state


def test_what_was_revoked_retired_or_used_up_since_the_backup_stays_so(lab):
    data = lab.server.data_dir.path
    kept, revoked, once = lab.token("viewer"), lab.token("admin"), lab.token("join", max_uses=1)
    with lab.server.database.writing() as connection:
        session = credentials.issue(connection, "session")
    staying = lab.host(step(0, name="ws-01"))
    retired = lab.host(step(0, environment()), step(1, environment(), driver=BROKEN))
    file, _ = back_up(data, None, lab.folder)
    lab.ask("RetireHost", pb.RetireHostRequest(host="ws-07"))
    with lab.server.database.writing() as connection:
        tokens.revoke(connection, [revoked])
        credentials.use(
            connection, credentials.caller_by_secret(connection, decode_token(once).secret).id
        )

    assert restore(file, data, None, replace=True).ended_tokens == {}
    states = [state_of(lab, token) for token in (kept, revoked, once)]
    assert states == ["active", "revoked", "used up"]
    with lab.server.database.reading() as connection:
        assert credentials.caller_by_secret(connection, session) is None
    assert [host.name for host in ask(kept, "ListHosts", pb.Selection())] == ["ws-01"]
    assert not [alert for alert in lab.alerts() if alert.state == "firing"]
    staying.report(step(1, name="ws-01"))
    with pytest.raises(ServerError, match="retired"):
        retired.report(step(2))


@pytest.mark.parametrize("there", ["nothing", "a damaged database", "another server's database"])
def test_with_no_database_to_ask_only_agents_keep_their_access(new_lab, bare_station, there):
    lab = new_lab()
    data, host = lab.server.data_dir.path, lab.host(step(0))
    made = [lab.token(role) for role in ("admin", "join", "metrics", "viewer")]
    file, _ = back_up(data, None, lab.folder)
    elsewhere = lab.folder / "new/server"
    if there == "a damaged database":
        elsewhere.mkdir(0o700, parents=True)
        (elsewhere / "gpufleet.db").write_text("x" * 5000)
    elif there == "another server's database":
        Lab(elsewhere.parent).close()

    done = bare_station.run("restore", file, "--data-dir", elsewhere, "--replace")
    assert "2 admin, 2 join, 1 metrics, 1 viewer" in " ".join(done.stdout.split()), done.stderr
    assert f"gpufleet token create --role viewer --data-dir {elsewhere}" in done.stdout
    lab.restart(data_dir=elsewhere)
    assert [state_of(lab, token) for token in made] == ["revoked"] * 4
    host.report(step(1, driver="570.133.07"))
    (listed,) = ask(lab.token("viewer"), "ListHosts", pb.Selection())
    assert listed.driver_version == "570.133.07"


def test_a_backup_holds_no_token_or_password_and_says_what_it_left_out(new_lab, bare_station):
    server = new_lab().server
    data = server.data_dir.path
    token = server.data_dir.persistent_token(server.database, "admin", server.advertised)
    secret_files = {
        "notes.txt": f"Sign in with {token}",
        "gpufleet.toml": 'webhook = "https://chat.lab.example/hidden"',
        "server.env": "GPUFLEET_DATABASE=postgresql://user1:hidden@db/fleet",
        "smtp.conf": "password = hidden",
        "pgpass": "db:5432:fleet:user1:hidden",
    }
    for name, text in (secret_files | {"lab.crt": "a certificate"}).items():
        (data / name).write_text(text)
    done = bare_station.json("backup", data.parent / "backup.zip", "--data-dir", data)
    assert set(done["left_out"]) >= {"admin.token", *secret_files}
    with zipfile.ZipFile(done["file"]) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"a certificate" in content
    for secret in (token, decode_token(token).secret, "hidden"):
        assert secret.encode() not in content


def test_the_token_files_of_an_earlier_releases_backup_are_not_put_back(open_folder):
    with closing(Lab(open_folder)) as lab:
        file, _ = back_up(lab.server.data_dir.path, None, open_folder)
    with zipfile.ZipFile(file, "a") as archive:
        for name in ("admin.token", "join.token", "saved.txt"):
            archive.writestr(name, lab.admin)
        archive.writestr("gpufleet.toml", "hide-users = true")
    restore(file, open_folder / "new", None, replace=False)
    names = {path.name for path in (open_folder / "new").iterdir()}
    assert names == {"ca", "gpufleet.db", "server.json", "gpufleet.toml"}
