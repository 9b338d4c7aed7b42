"""The dashboards on three hours of written-out series, with cases that the demo lab lacks.

Two servers were scraped each minute, and stopped half an hour before the end.
"""

import math
import subprocess
import time
from contextlib import closing
from functools import partial

import pytest

from tests.support.grafana import NAMES, NONE, Dashboard, MultiTargetPrometheus
from tests.support.programs import require
from tests.support.services import Process, free_address, get, wait_until

STOPPED = 150
ALWAYS = range(STOPPED)


def environment(host, name, version="2.5.1", cuda="12.4", cudnn="9.1.0", broken=()):
    which = {"hostname": host, "owner": "user1", "environment": name, "framework": "torch"}
    versions = {"framework_version": version, "cuda_version": cuda, "cudnn_version": cudnn}
    yield "environment_info", which | versions, 1, ALWAYS
    yield "environment_status", which | {"status": "broken", "cause": "cuda-missing"}, 1, broken
    yield "environment_status", which | {"status": "ok"}, 1, sorted({*ALWAYS} - {*broken})


def recorded(start):
    """Yield each series' name, labels, value, and the minutes in which it exists."""
    yield "server_info", {}, 1, ALWAYS
    for minute in ALWAYS:
        yield "server_calls_total", {"code": "OK"}, 60 * minute, [minute]
    for host in ("ws-01", "ws-02", "ws-03"):
        card = {"hostname": host, "uuid": f"GPU-{host}"}
        yield "host_info", {"hostname": host}, 1, ALWAYS
        yield "gpu_info", card | {"name": "RTX 4090"}, 1, ALWAYS
    first, second = ({"hostname": host, "uuid": f"GPU-{host}"} for host in ("ws-01", "ws-02"))
    yield from environment("ws-01", "brief", broken=[70])
    yield from environment("ws-01", "lately", broken=[125])
    yield "gpu_throttled", first | {"reason": "thermal"}, 1, [70]

    for name, odd in {
        "tagged": {"version": "2.5.1+cu124"},
        "unread": {"cudnn": ""},
        "for-cpu": {"version": "2.5.1+cpu", "cuda": "", "cudnn": ""},
        "other-cuda": {"version": "2.5.1+cu121", "cuda": "12.1", "cudnn": ""},
    }.items():
        yield from environment("ws-01", name)
        yield from environment("ws-02", name)
        yield from environment("ws-03", name, **odd)

    yield "gpu_xid_last_timestamp_seconds", first | {"xid": "13"}, start, range(130, STOPPED)
    yield "gpu_xid_last_timestamp_seconds", second | {"xid": "79"}, start, range(130, STOPPED)
    gone = {"hostname": "ws-03", "uuid": "0000:01:00.0", "cause": "gpu-missing"}
    yield "gpu_fault", gone, 1, range(130, STOPPED)

    yield "host_machine_info", {"hostname": "ws-01", "maker": "Dell", "serial": "7XK"}, 1, ALWAYS
    yield "gpu_board_info", first | {"serial": "132"}, 1, ALWAYS
    yield "gpu_memory_total_bytes", first, 2**30, ALWAYS
    yield "gpu_remapped_rows", first, 2, ALWAYS
    yield "gpu_retired_pages", second, 0, ALWAYS

    for period, days in (("30d", 30), ("7d", 7)):
        for state, hours in {"busy": 6, "held": 2, "free": 4, "unobserved": 12}.items():
            yield (
                "usage_gpu_seconds",
                {"period": period, "state": state},
                days * hours * 3600,
                ALWAYS,
            )
        for user, state, hours in (
            ("a", "busy", 1),
            ("a", "held", 2),
            ("b", "busy", 5),
            ("b", "held", 0),
        ):
            labels = {"period": period, "state": state, "user": user}
            yield "usage_user_gpu_seconds", labels, days * hours * 3600, ALWAYS
        yield "usage_energy_joules", {"period": period}, days * 3.6e6, ALWAYS


class RecordedPrometheus(MultiTargetPrometheus):
    def __init__(self, folder):
        # The helper takes twenty of these for a rate: Grafana's minute, for a 15 s data source.
        self.address, self.interval = free_address(), 3
        self.started = (int(time.time()) // 3600 - 6) * 3600
        lines = [
            f"gpufleet_{name}{{{inside}}} {value} {self.started + 60 * minute + 1}"
            for server in ("a", "b")
            for name, labels, value, minutes in recorded(self.started)
            for inside in [
                ",".join(f'{k}="{v}"' for k, v in (labels | {"instance": server}).items() if v)
            ]
            for minute in minutes
        ]
        (folder / "series").write_text("\n".join([*lines, "# EOF\n"]))
        (folder / "empty.yml").touch()
        backfill = ["tsdb", "create-blocks-from", "openmetrics", folder / "series", folder / "tsdb"]
        subprocess.run([require("promtool"), *backfill], check=True, capture_output=True)
        flags = [f"--config.file={folder}/empty.yml", f"--storage.tsdb.path={folder}/tsdb"]
        command = [require("prometheus"), *flags, f"--web.listen-address={self.address}"]
        Process.__init__(self, command, folder / "prometheus.log")


@pytest.fixture(scope="module")
def at(tmp_path_factory):
    """Open a dashboard at some minute."""
    with closing(RecordedPrometheus(tmp_path_factory.mktemp("recorded"))) as prometheus:
        wait_until(partial(get, f"http://{prometheus.address}/-/ready"))
        yield lambda minute, name, step=60, **chosen: Dashboard(
            name, prometheus, prometheus.started + 60 * minute, step, **chosen
        )


def said(board):
    """Return the titles of the tiles and tables that show anything."""
    kinds = ("stat", "table", "bargauge")
    return [t for t, panel in board.panels.items() if panel["type"] in kinds and board.rows(t)]


@pytest.mark.parametrize("name", NAMES)
def test_with_the_servers_stopped_no_tile_or_table_reassures(at, name):
    chosen = {"host": "ws-01"} if name == "host" else {}
    assert said(at(60, name, **chosen))
    board = at(180, name, **chosen)
    assert said(board) == []
    tables = [panel for panel in board.panels.values() if panel["type"] == "table"]
    assert {panel["fieldConfig"]["defaults"]["noValue"] for panel in tables} == {"No data"}


def test_all_is_well_only_for_what_a_server_knows(at):
    assert at(60, "fleet").note("Needs attention") == "No environment needs attention"
    assert at(71, "fleet").note("GPUs to look at") is None
    assert at(60, "host", host="ws-01").note("Alerts") == "No open alerts"
    assert said(at(60, "host", host="ws-99")) == []


def test_a_minutes_trouble_shows_between_two_points_and_after_the_last(at):
    board = at(120, "compatibility", step=3600)
    lanes = board.lines("Environments that needed attention")
    broken = {
        name.split()[2]: [rank == 1 for rank in lane.values()] for name, lane in lanes.items()
    }
    assert broken == {"brief": [False, True, False], "lately": [False, False, True]}
    for name in ("fleet", "compatibility"):
        counts = at(120, name, step=3600).lines("Environments by status")
        assert list(counts["broken"].values()) == [1, 1]
        assert list(counts["ok"].values()) == [14, 13, 13]
    host = at(120, "host", step=3600, host="ws-01")
    assert 1 in host.lines("Status over time")["user1 brief torch"].values()
    assert list(host.lines("Throttled or asleep")) == ["GPU-ws-01, thermal"]


def test_rates_show_though_scrapes_are_rarer_than_the_data_source_says(at):
    assert at(60, "fleet").latest("Calls, by result") == {"OK": pytest.approx(2)}


def test_drift_is_a_known_difference_and_its_table_keeps_its_columns(at):
    board = at(60, "compatibility")
    odd = board.table("Odd ones out", "Environment", "Host")
    assert odd == [("for-cpu", "ws-03"), ("other-cuda", "ws-03")]
    assert board.number("Drifting") == 2
    assert {row["cudnn_version"] for row in board.rows("Odd ones out")} == {NONE}


def test_the_worst_gpu_comes_first_even_if_it_is_gone(at):
    shown = at(140, "fleet").table("GPUs to look at", "Host", "Why")
    assert shown == [("ws-03", "gpu-missing"), ("ws-02", "XID 79"), ("ws-01", "XID 13")]


def test_the_register_lists_what_has_no_serial_too(at):
    board = at(60, "register")
    machines = board.table("Machines", "Host", "Maker", "Serial")
    assert machines == [("ws-01", "Dell", "7XK"), ("ws-02", "", ""), ("ws-03", "", "")]
    first, second, third = board.table("Cards", "Serial", "Memory", "Repairs")
    assert (first, second[::2]) == (("132", 2**30, 2), ("", 0))
    assert all(map(math.isnan, third[1:]))
    assert (board.number("GPUs"), board.number("Cards with repairs")) == (3, 1)


def test_usage_is_for_the_chosen_period_and_unobserved_hours_are_not_idle(at):
    board = at(60, "usage", period="7d")
    expected = {"Busy, hours": 42, "Not observed, hours": 84, "Busy share": 0.5, "Energy, kWh": 7}
    assert {title: board.number(title) for title in expected} == expected
    assert board.table("GPU-hours by user") == [("b", 35, 0), ("a", 7, 14)]
    assert at(60, "usage").number("Busy, hours") == 180
