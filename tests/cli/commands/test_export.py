"""`gpufleet export`, against a real server."""

import codecs
import csv
import io
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufleet_cli.render import inventory
from gpufleet_cli.render.csv_text import as_csv, escape_formula
from gpufleet_compat.host_gpu import id_of
from gpufleet_proto.fleet_pb2 import HostSummary
from gpufleet_proto.text import printable
from gpufleet_proto.verdicts_pb2 import Verdict
from tests.support.lab import Lab
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot
from tests.support.terminal import on_terminal
from tests.support.workstation import Workstation, assert_one_line_error

PLAIN_NAMES = ["<script>", "实验室-07", 'say "hi", it\'s', "two\nlines", "a\\b", "\x1b[2J"]
FORMULAS = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|' /C calc'!A0"]


@pytest.fixture(scope="module")
def station(tmp_path_factory):
    station = Workstation(tmp_path_factory.mktemp("export"))
    lab = Lab(
        station.folder, tables={"groups": {"odd": [*PLAIN_NAMES, *FORMULAS], "usual": "ws-*"}}
    )
    cards = [gpu(memory_bytes=12 << 30), gpu(slot=2), gpu("A100", "8.0", 3, bound_to="vfio-pci")]
    broken, fine = environment("vision", TF, OLD_CUDNN), environment("speech", owner="user2")
    lab.host(snapshot(broken, fine, gpus=cards, name="ws-01"))
    lab.host(snapshot(gpus=[], driver="none", name="ws-02"))
    for name in PLAIN_NAMES + FORMULAS:
        lab.host(snapshot(environment(name.replace("/", ""), owner=name), name=name))
    station.variables["GPUFLEET_TOKEN"] = lab.token("viewer")
    yield station
    lab.close()


def exported(station, *flags, **variables):
    command = [station.program, "export", *map(str, flags)]
    return subprocess.check_output(command, env=station.variables | variables)


def table(content, *columns):
    assert content.startswith(b"host,")
    rows = csv.DictReader(io.StringIO(content.decode(), newline=""), strict=True)
    return [tuple(row[column] for column in columns) for row in rows]


def test_a_row_for_each_verdict_and_for_a_gpu_that_has_none(station):
    columns = ("host", "gpu", "compute_capability", "gpu_memory_mib", "environment_name")
    assert table(exported(station, "--group", "usual"), *columns, "cudnn_version", "causes") == [
        ("ws-01", "RTX 3060", "8.6", "12288", "vision", "9.1.0", "cudnn-too-old"),
        ("ws-01", "RTX 3060", "8.6", "", "vision", "9.1.0", "cudnn-too-old"),
        ("ws-01", "RTX 3060", "8.6", "12288", "speech", "9.3.0", ""),
        ("ws-01", "RTX 3060", "8.6", "", "speech", "9.3.0", ""),
        ("ws-01", "A100", "8.0", "", "", "", ""),
        ("ws-02", "", "", "", "", "", "no-gpu"),
    ]


def test_a_status_selects_environments_whatever_their_hosts_status(station):
    content = exported(station, "--host", "ws-*", "--status", "ok")
    assert table(content, "host_status", "owner", "status") == [("broken", "user2", "ok")] * 2


def test_a_model_or_a_version_selects_as_it_does_for_envs_and_hosts(station):
    flags = ["--group", "usual", "--gpu", "3060", "--version", "cudnn<9.2"]
    assert table(exported(station, *flags), "environment_name") == [("vision",)] * 2
    assert station.json("export", *flags)["verdicts"] == station.json("envs", *flags)["verdicts"]
    assert table(exported(station, "--per", "host", "--gpu", "a100"), "host") == [("ws-01",)]


def test_a_row_for_each_host_or_gpu(station):
    hosts = exported(station, "--group", "usual", "--per", "host")
    assert table(hosts, "host", "gpu_count", "gpus", "environments_broken", "driver_version") == [
        ("ws-01", "3", "RTX 3060, A100", "1", "550.120"),
        ("ws-02", "0", "", "0", ""),
    ]
    gpus = exported(station, "--group", "usual", "--per", "GPU")
    assert table(gpus, "pci_address") == [(f"0000:0{slot}:00.0",) for slot in (1, 2, 3)]


def test_names_survive_in_any_locale_and_none_becomes_a_formula(station, tmp_path):
    content = exported(station, "--group", "odd", LC_ALL="C", PYTHONIOENCODING="cp1252")
    escaped = {"two\nlines": "two\\nlines", "\x1b[2J": "\\x1b[2J"}
    expected = [escaped.get(name, name) for name in PLAIN_NAMES] + [f"'{name}" for name in FORMULAS]
    assert sorted(table(content, "host", "owner")) == sorted((name, name) for name in expected)
    assert exported(station, "--group", "odd", "-o", tmp_path / "lab.csv") == b""
    assert (tmp_path / "lab.csv").read_bytes() == codecs.BOM_UTF8 + content
    with (tmp_path / "redirected.csv").open("wb") as file:
        command = [station.program, "export", "--group", "odd"]
        subprocess.run(command, env=station.variables, stdout=file, check=True)
    assert (tmp_path / "redirected.csv").read_bytes() == codecs.BOM_UTF8 + content


def test_a_fault_is_shown_for_its_card_and_its_host():
    cards = [gpu(), gpu(slot=2)]
    fault = {"gpu_id": id_of(cards[1]), "summary": "It needs a reset."}
    hosts = [HostSummary(id="1", gpus=cards, faults=[fault])]
    verdicts = [Verdict(host_id="1", gpu_id=id_of(card)) for card in cards]
    for (headings, rows), expected in [
        (inventory.per_host(hosts), ["It needs a reset."]),
        (inventory.per_gpu(hosts), ["", "It needs a reset."]),
        (inventory.per_verdict(hosts, verdicts, with_every_gpu=True), ["", "It needs a reset."]),
    ]:
        assert [row[headings.index("faults")] for row in rows] == expected


def test_json_has_what_hosts_and_envs_print_with_names_as_they_are(station, tmp_path):
    exported(station, "-o", tmp_path / "lab.JSON")
    written = json.loads((tmp_path / "lab.JSON").read_bytes())
    assert written == station.json("export") == station.json("hosts") | station.json("envs")
    assert {host["name"] for host in written["hosts"]} > {*PLAIN_NAMES, *FORMULAS}


def test_a_name_cannot_send_escape_codes_to_a_terminal(station):
    shown = on_terminal([station.program, "export", "--group", "odd"], station.variables)
    assert shown.startswith("host,")
    assert "\\x1b[2J" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--json", "--per", "host"], "--per is for CSV"),
        (["--json", "--format", "csv"], "either"),
        (["--host", "ws-99"], "No host is called"),
    ],
)
def test_a_mistake_leaves_the_earlier_export_whole(station, tmp_path, flags, words):
    (tmp_path / "lab.csv").write_text("earlier")
    assert_one_line_error(station.run("export", *flags, "-o", tmp_path / "lab.csv"), 2, words)
    assert (tmp_path / "lab.csv").read_text() == "earlier"


@given(st.lists(st.text("=+-@\uff1d \t\r\n;,\"'a1实"), min_size=2, max_size=4))
def test_no_cell_is_a_formula_whichever_separator_the_spreadsheet_expects(cells):
    text = as_csv(["a"] * len(cells), [cells])
    for separator in ",;\t":
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
        assert not [cell for row in rows for cell in row if cell.lstrip(" ")[:1] in [*"=+-@\uff1d"]]
        if separator == ",":
            assert [cell.replace("'", "") for cell in rows[1]] == [
                printable(cell).replace("'", "") for cell in cells
            ]


@pytest.mark.parametrize("text", ["ws-07", "2.5.1+cu124", "a=b", "x, -y", "a@b", ""])
def test_ordinary_text_is_left_alone(text):
    assert escape_formula(text) == text
