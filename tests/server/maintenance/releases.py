"""Copies of the folders in released/, set up for a test."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import psycopg

from gpufleet._internal.rpc import ask
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.as_json import as_json
from gpufleet_proto.tokens import decode_token, encode_token

RELEASES = sorted(
    path.parent for path in (Path(__file__).parents[2] / "released").glob("*/gpufleet.toml")
)


class Released:
    def __init__(self, release, folder, database):
        self.folder, self.database = folder, database
        self._source = release / ("postgresql" if database else "sqlite")
        self.backup = self._source / "backup.zip"
        self.tokens = json.loads((self._source / "tokens.json").read_text())
        self.answers = json.loads((self._source / "answers.json").read_text())
        shutil.copytree(self._source / "server", folder / "server")
        if database:
            with closing(psycopg.connect(database, autocommit=True)) as connection:
                connection.execute((self._source / "dump.sql").read_text())
            record = folder / "server/server.json"
            record.write_text(json.dumps(json.loads(record.read_text()) | {"database": database}))

    def agent_folder(self, address):
        folder = shutil.copytree(self._source / "agent", self.folder / "agent")
        identity = json.loads((folder / "identity.json").read_text())
        identity["token"] = pointing_at(identity["token"], address)
        (folder / "identity.json").write_text(json.dumps(identity))
        return folder


def pointing_at(text, address):
    """Return the token with a new address, since the stored port may be in other use by now."""
    token = decode_token(text)
    token.addresses[:] = [address]
    return encode_token(token)


def assert_answers_as_then(released, address, admin=None):
    """Assert that the stored fields are as that release gave them. Verdicts may differ by now.

    It uses the release's own tokens, unless `admin` is given.
    """
    viewer = admin or pointing_at(released.tokens["viewer"], address)
    admin = admin or pointing_at(released.tokens["admin"], address)
    questions = {
        "hosts": ("ListHosts", pb.Selection(), "id name driver_version last_seen environments"),
        "alerts": (
            "ListAlerts",
            pb.ListAlertsRequest(ended_since=0),
            "id kind state host summary changes started ended resolution rollback silenced",
        ),
        "history": ("History", pb.HistoryRequest(), "host time is_first_report changes"),
        "silences": ("ListSilences", pb.ListSilencesRequest(), "id host reason ends"),
    }
    for name, (method, request, keys) in questions.items():
        now, then = (
            sorted(json.dumps([row[key] for key in keys.split()], sort_keys=True) for row in listed)
            for listed in (map(as_json, ask(viewer, method, request)), released.answers[name])
        )
        assert then
        assert now == then, name
    recorded = list(map(as_json, ask(admin, "ListActions", pb.ListActionsRequest())))
    assert [row for row in released.answers.get("actions", []) if row not in recorded] == []
