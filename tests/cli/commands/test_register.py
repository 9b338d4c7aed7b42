"""The admin's own columns, from their CSV into the register and out to a spreadsheet."""

import csv
import io
import zipfile
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpufleet
from gpufleet._internal.rpc import ask
from gpufleet_cli.demo import register as demo
from gpufleet_cli.demo import roles
from gpufleet_cli.demo.lab import simulated_agents
from gpufleet_compat.model import hardware
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.queries.spreadsheet import read_sheet
from tests.server.web import visiting
from tests.support.lab import Lab
from tests.support.register import card, computer
from tests.support.workstation import Workstation

SERIAL = "0324718012345"


def filled(lab):
    lab.host(computer("ws-01.example.org", card("a", SERIAL), card("b", slot=2), serial="CZC1"))
    lab.host(computer("ws-02", card("c")))
    return lab


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory):
    lab = filled(Lab(tmp_path_factory.mktemp("register")))
    yield lab
    lab.close()


@pytest.fixture
def lab(open_folder, started):
    return filled(started(Lab(open_folder)))


def imported(lab, text, **request):
    return lab.ask("ImportColumns", pb.ImportColumnsRequest(csv=text, **request))[0]


def edits(reply):
    return [(edit.subject, {c.what: c.after for c in edit.changes}) for edit in reply.edits]


def rooms(lab):
    hosts = gpufleet.Client(lab.admin).register()["hosts"]
    return [item["columns"].get("Room") for host in hosts for item in (host, *host["gpus"])]


@pytest.mark.parametrize(
    "text",
    [
        "Host,Room\nws-02,B 1\n",
        "sep=;\nHost name;Room\nWS-02;B 1\n;\n",
        "Workstations,\nas of May,\n\nComputer,Room,,\n ws-02 ,B\xa01,,\nComputer,Room,,\n",
        '\tHostname\tRoom\n1\tws-02.example.org\t"B\n1"\n',
    ],
)
def test_a_sheet_is_read_however_it_was_saved(unchanging, text):
    reply = imported(unchanging, text)
    assert (edits(reply), list(reply.notes)) == ([("ws-02", {"Room": "B 1"})], [])


@pytest.mark.parametrize(
    "typed", [SERIAL, SERIAL[1:], f"'{SERIAL}", f'"=""{SERIAL}"""', "GPU-aaaaaaaa"]
)
def test_a_card_is_found_by_its_serial_as_a_spreadsheet_leaves_it(unchanging, typed):
    assert edits(imported(unchanging, f"S/N,Bought\n{typed},03/04/2024")) == [
        (f"RTX 3060 {SERIAL} in ws-01.example.org", {"Bought": "03/04/2024"})
    ]


def test_each_row_that_is_left_out_says_why(unchanging):
    rows = [
        "ws-01,,A",
        "ws-99,,A",
        ",3.24718E+11,A",
        "ws-02,CZC1,A",
        "ws-01,,B",
        ",,A",
        "ws-02,,A,B",
    ]
    reply = imported(unchanging, "\n".join(["Host,Serial,Room", *rows]))
    assert (reply.rows, reply.matched) == (7, 1)
    words = ["'ws-99'", "rounded", "different hosts", "Line 2 already", "no Host", "more cells"]
    for line, (note, expected) in enumerate(zip(reply.notes, words, strict=True), 3):
        assert (note.line, note.skipped) == (line, True)
        assert expected in note.message


def test_an_unknown_card_is_not_taken_for_its_host(unchanging):
    reply = imported(unchanging, f"Host,Serial,Bought\nws-01,{SERIAL},2020\nws-02,555,2021")
    assert (reply.matched, [note.line for note in reply.notes]) == (1, [3])
    assert "about ws-02 itself, clear that cell" in reply.notes[0].message


def test_a_tag_or_serial_that_the_firmware_lacks_is_kept(unchanging):
    reply = imported(unchanging, "Host,Serial,Asset tag,Name\nws-02,X1,007,user1")
    assert edits(reply) == [("ws-02", {"Serial": "X1", "Asset tag": "007", "Name": "user1"})]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Rechner,Raum\nws-02,1", "--key"),
        ("Host,Room,room\nws-02,1,2", "twice"),
        ('Host,Room\nws-02,"1\nws-01,2', "Line 2"),
        ("Host\nws-02", "no column of your own"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused(unchanging, text, words):
    with pytest.raises(InputError, match=words):
        imported(unchanging, text, save=True)


def test_any_column_can_be_the_key_and_only_an_admin_imports(unchanging):
    text = "Rechner;Raum\nws-02;1"
    assert edits(imported(unchanging, text, key="rechner")) == [("ws-02", {"Raum": "1"})]
    with pytest.raises(ServerError, match="admin"):
        ask(unchanging.token("viewer"), "ImportColumns", pb.ImportColumnsRequest(csv=text))


@given(st.text("host,;\t\"\n ='1\0", max_size=40))
def test_any_text_is_a_sheet_or_a_clear_error(text):
    with suppress(InputError):
        sheet = read_sheet(f"host,room\n{text}", "host".__eq__)
        assert all(any(row.cells) and row.line > 1 for row in sheet.rows)


def test_a_card_has_its_hosts_cells_unless_it_has_its_own_and_a_blank_clears(lab):
    imported(lab, f"Host,Serial,Room\nws-01,,A\n,{SERIAL},Safe\nws-02,,B", save=True)
    assert rooms(lab) == ["A", "Safe", "A", "B", "B"]
    imported(lab, f"Host,Serial,ROOM\n,{SERIAL},\nws-02,,", save=True)
    assert rooms(lab) == ["A", "A", "A", None, None]


def test_a_cards_own_cell_stays_even_if_its_host_had_the_same(lab):
    imported(lab, f"Host,Serial,Room\nws-01,,A\n,{SERIAL},A", save=True)
    imported(lab, "Host,Room\nws-01,B", save=True)
    assert rooms(lab)[:3] == ["B", "A", "B"]


def test_hidden_names_are_neither_shown_nor_searched_nor_overwritten(lab):
    imported(lab, "Host,Owner\nws-02,Some One", save=True)
    lab.restart(hide_users=True)
    client = gpufleet.Client(lab.admin)
    alias = client.register("ws-02")["hosts"][0]["columns"]["Owner"]
    assert alias.startswith("user-")
    assert client.register("Some One") == {"hosts": []}
    assert edits(imported(lab, f"Host,Owner\nws-02,{alias}")) == []


def test_a_preview_then_a_save_then_exports_that_keep_every_digit(lab, tmp_path):
    station = Workstation(tmp_path)
    station.variables["GPUFLEET_TOKEN"] = lab.admin
    sheet, cards, book = (tmp_path / name for name in ("own.csv", "cards.csv", "cards.xlsx"))
    sheet.write_text("Host;Room;Model;=Note\r\nws-01;007;Büro;=1+1\r\nws-9;1;;\r\n", "cp1252")
    preview = station.run("register", "--import", sheet).stdout
    assert all(text in preview for text in ("Büro", "Line 3 is left out", "Nothing was saved"))
    assert rooms(lab) == [None] * 5
    assert "Saved 3 changes" in station.run("register", "--import", sheet, "--yes").stdout
    (action,) = [a for a in lab.ask("ListActions", pb.ListActionsRequest()) if a.action == "import"]
    assert action.detail.startswith("own.csv: 1 of 2 rows matched")
    assert "on: ws-01.example.org" in station.run("register", SERIAL).stdout

    def first_row(text):
        row = next(csv.DictReader(io.StringIO(text)))
        return [row[name] for name in ("serial", "Room", "Model", "'=Note")]

    assert first_row(station.run("export", "--per", "gpu").stdout) == [
        SERIAL,
        "007",
        "Büro",
        "'=1+1",
    ]
    station.run("export", "--per", "gpu", "-o", cards)
    assert first_row(cards.read_text("utf-8-sig")) == [f"'{SERIAL}", "'007", "Büro", "'=1+1"]
    hosts = station.run("export", "--per", "host").stdout
    assert next(csv.DictReader(io.StringIO(hosts)))["own_Model"] == "Büro"
    for exported, rows in [(cards.read_text("utf-8-sig"), 3), (hosts, 2)]:
        again = imported(lab, exported)
        assert (again.matched, edits(again)) == (rows, [])
    station.run("export", "--per", "gpu", "-o", book)
    cells = ElementTree.fromstring(zipfile.ZipFile(book).read("xl/sheet.xml"))
    assert {SERIAL, "007", "=1+1", "550.120"} <= {text.text for text in cells.findall(".//{*}t")}


def test_the_command_and_the_page_give_the_same_facts(unchanging, tmp_path):
    text = Workstation(tmp_path).run("register", "ws-01", GPUFLEET_TOKEN=unchanging.admin).stdout
    page = visiting.ask(unchanging, "/register?q=ws-01").text
    (host,) = unchanging.ask("Register", pb.RegisterRequest(search="ws-01"))
    facts = hardware.host_facts(host.system)
    assert "Maker" in facts
    for fact in (*facts, *facts.values(), "GPU-bbbbbbbb"):
        assert fact in text
        assert fact in page


def test_the_demo_lab_has_a_register_with_history(open_folder, started):
    lab = started(Lab(open_folder))
    join, folder = decode_token(lab.token("join")), open_folder / "demo"
    demo.retire_a_host(join, lab.admin, folder)
    with simulated_agents(roles.HARMLESS_UPGRADE, join, folder) as agents:
        demo.import_columns(len(agents), lab.admin)
        agents[-1].report(60)
        hosts = lab.ask("Register", pb.RegisterRequest(all=True))
    assert [bool(host.columns) for host in hosts] == [True] * 5 + [False]
    assert [at.host for at in hosts[3].gpus[0].history] == ["demo-04", "demo-00"]
    assert hosts[4].gpus[-1].state == "removed"
