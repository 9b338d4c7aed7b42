"""Usage as the client, the command, the page and the metrics give it, over real TLS."""

import csv
import html
import os
import re
import shlex
import time
from datetime import date, datetime, timezone

import pytest

import gpufleet
from gpufleet_cli.demo.lab import simulated_agents
from gpufleet_common.usage_meter import DAY
from gpufleet_proto.agent_pb2 import CountUsageRequest, UsageRecord
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import RetireHostRequest, UsageRequest
from gpufleet_proto.tokens import decode_token
from gpufleet_server.usage.period import date_of, period_of
from tests.server.web.visiting import ask
from tests.support.services import Agent, wait_until
from tests.support.snapshots import gpu, snapshot
from tools.stand_in import Card, Process

ODD = '=cmd|"<b>\\'
GROUPS = {"groups": {"vision": ["ws-*"], "room-1": ["ws-01"]}}


def send(host, **sums):
    record = UsageRecord(run=os.urandom(4).hex(), day=int(time.time() // DAY), sums=[sums])
    host.reporter.count_usage(CountUsageRequest(records=[record]))


def used_lab(new_lab, **settings):
    lab = new_lab(tables=GROUPS, **settings)
    for name, card, user, hours in [
        ("ws-01", gpu(), "user1", 3),
        ("ws-02", gpu("NVIDIA GeForce RTX 4090", "8.9"), ODD, 2),
        ("pc-03", gpu(slot=3), "(unknown)", 1),
    ]:
        host = lab.host(snapshot(name=name, gpus=[card]))
        send(host, uuid=card.uuid, user=user, busy_seconds=3600 * hours, joules=3.6e6)
        send(host, uuid=card.uuid, free_seconds=1800)
    lab.ask("RetireHost", RetireHostRequest(host="ws-02"))
    return lab


def hours(lab, by="user", **flags):
    return {
        r[by]: r["gpu_hours"] for r in gpufleet.Client(lab.admin).usage(by=by, **flags)["usage"]
    }


def test_rows_and_filters(new_lab, database_url):
    lab = used_lab(new_lab, database=database_url)
    assert hours(lab) == {"user1": 3, ODD: 2, "(unknown)": 1}
    assert hours(lab, "host") == {"ws-01": 3, "ws-02": 2, "pc-03": 1}
    assert hours(lab, "model") == {"RTX 3060": 4, "RTX 4090": 2}
    assert hours(lab, "group") == {"vision": 5, "room-1": 3, "(no group)": 1}
    assert hours(lab, "group", group="vision") == {"vision": 5}
    assert hours(lab, host="ws-02") == hours(lab, gpu="4090", timeline=True) == {ODD: 2}
    assert hours(lab, "host", user="USER1") == {"ws-01": 3}
    assert hours(lab, host="pc-*", gpu="4090") == hours(lab, month="2020-01") == {}
    total = gpufleet.Client(lab.admin).usage(by="group")["total"]
    assert (total["gpu_hours"], total["free_hours"], total["energy_kwh"]) == (6, 1.5, 3)
    for flags in ({"by": "room"}, {"host": "ws-09"}, {"user": "user9"}, {"gpu": "H100"}):
        with pytest.raises(InputError, match=next(iter(flags.values()))):
            hours(lab, **flags)


def test_the_command_the_page_and_the_metrics(new_lab, bare_station):
    lab = used_lab(new_lab)
    text = bare_station.run("usage", "--by", "host", GPUFLEET_TOKEN=lab.admin).stdout
    assert "ws-02 (retired) 2.0 2.0 0.0 0.5 0.0 1.0" in " ".join(text.split())
    sheet = bare_station.run("usage", "--csv", GPUFLEET_TOKEN=lab.admin).stdout.splitlines()
    rows = [(row["user"], float(row["gpu_hours"])) for row in csv.DictReader(sheet)]
    assert rows == [("user1", 3), (f"'{ODD}", 2), ("(unknown)", 1)]

    page = ask(lab, "/usage")
    assert page.rows == ["user1", ODD, "(unknown)"]
    assert "Busy: 6.0 h" in page.text
    for link in {link for link in page.links if link.startswith("/usage")}:
        assert ask(lab, link).status == 200
    assert ask(lab, "/usage?since=soon").status == 400

    users = {row["user"] for row in lab.series("gpufleet_usage_user_gpu_seconds")}
    assert users == {"user1", ODD, "(unknown)"}
    assert 'gpufleet_usage_gpu_seconds{period="7d",state="busy"} 21600\n' in lab.metrics()


def test_the_pages_command_saves_the_table_that_is_shown(new_lab, bare_station, tmp_path):
    lab = used_lab(new_lab)
    page = ask(lab, "/usage?by=host&since=7d&gpu=RTX+3060&group=vision")
    command = html.unescape(re.search("<code>(gpufleet usage .*?)</code>", page.body)[1])
    *words, _ = shlex.split(command)[1:]
    bare_station.run(*words, tmp_path / "usage.csv", GPUFLEET_TOKEN=lab.admin)
    rows = csv.DictReader((tmp_path / "usage.csv").read_text("utf-8-sig").splitlines())
    assert [row["host"] for row in rows] == page.rows == ["ws-01"]


def test_a_period_before_the_counting_is_not_said_to_be_observed(new_lab, bare_station):
    lab = used_lab(new_lab)
    text = bare_station.run("usage", "--month", "2020-01", GPUFLEET_TOKEN=lab.admin).stdout
    assert "Nothing was counted before" in text
    assert "0.0" not in text


def test_hidden_users(new_lab):
    lab = used_lab(new_lab, hide_users=True)
    alias, _, unknown = hours(lab)
    assert (alias[:5], unknown) == ("user-", "(unknown)")
    assert hours(lab, "host", user=alias) == {"ws-01": 3}
    assert "user1" not in ask(lab, "/usage").body + lab.metrics()
    with pytest.raises(InputError, match="hides user names"):
        hours(lab, user="user1")


@pytest.mark.parametrize("seconds", [-1, float("nan"), 1e12])
def test_impossible_sums_are_refused(new_lab, seconds):
    with pytest.raises(InputError, match="possible in a day"):
        send(new_lab().host(snapshot()), busy_seconds=seconds)


def test_the_demo_lab_has_last_month_once(new_lab):
    lab, results = new_lab(), []
    for _ in range(2):
        with simulated_agents(2, decode_token(lab.token("join")), lab.folder / "demo"):
            results.append(gpufleet.Client(lab.admin).usage(month="last"))
    assert results[0] == results[1]
    assert results[0]["counted_since"] is None
    assert all(row["simulated"] and row["held_hours"] for row in results[0]["usage"])


def test_a_real_agent_counts_while_the_server_is_away(station, started, new_lab):
    job = Process(os.getpid(), 1 << 30)
    station.install_driver(cards=[Card(values={"percent": 90}, processes=[job])])
    lab, began = new_lab(), time.monotonic()
    agent = started(Agent(station, lab.token("join"), "--heartbeat", "0.5s"))
    before = sum(wait_until(lambda: hours(lab)).values())
    lab.close()
    saved = next(station.folder.rglob("usage"))
    counted = saved.read_bytes()
    wait_until(lambda: saved.read_bytes() != counted)
    agent.stop()
    lab.start()
    assert sum(hours(lab).values()) >= before
    agent.start()
    wait_until(lambda: sum(hours(lab).values()) > before)
    assert sum(hours(lab).values()) * 3600 < time.monotonic() - began


@pytest.mark.parametrize(
    ("asked", "period"),
    [
        ({}, "2023-12-16 2024-01-15"),
        ({"since": "1h"}, "2024-01-14 2024-01-15"),
        ({"since": " 2 Weeks", "until": "yesterday"}, "2024-01-01 2024-01-14"),
        ({"until": "2023/3/31"}, "2023-03-01 2023-03-31"),
        ({"month": "Last"}, "2023-12-01 2023-12-31"),
        ({"month": "this"}, "2024-01-01 2024-01-15"),
        ({"month": "2020-2"}, "2020-02-01 2020-02-29"),
        ({"since": "999999y"}, f"{date(1970, 1, 1)} 2024-01-15"),
        ({"since": "30"}, "is not a day"),
        ({"since": "2023-02-30"}, "is not a day"),
        ({"until": "0001-01-01"}, "before it begins"),
        ({"month": "2023-13"}, "is not a month"),
        ({"month": "2024-02"}, "after today"),
        ({"month": "last", "since": "7d"}, "either"),
    ],
)
def test_periods(asked, period):
    now = datetime(2024, 1, 15, 0, 30, tzinfo=timezone.utc).timestamp()
    try:
        answer = " ".join(str(date_of(day)) for day in period_of(UsageRequest(**asked), now))
    except InputError as error:
        answer = str(error)
    assert period in answer
