"""Every panel, variable and annotation, against what the server says over gRPC.

Two servers are scraped throughout, so each count also shows that nothing counts twice.
"""

import re
import subprocess
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest

from gpufleet_compat.model.status import WORST_FIRST, rank
from gpufleet_proto import __version__
from tests.support.grafana import NAMES, Dashboard, MultiTargetPrometheus, committed
from tests.support.programs import require
from tests.support.services import get

NEEDS_ATTENTION = ("broken", "unknown", "degraded")


def cause(verdict):
    return "" if verdict.status == "ok" else verdict.findings[0].cause


def versions(verdict):
    return verdict.version, verdict.cuda_version, verdict.cudnn_version


def environment_rows(verdicts):
    """Worst first, then by host."""
    rows = [
        (v.status, v.host, v.owner, v.environment_name, v.framework, *versions(v), cause(v))
        for v in verdicts
    ]
    return sorted(rows, key=lambda row: (rank(row[0]), row[1:]))


def assert_same_rows_worst_first(shown, expected):
    assert sorted(shown) == sorted(expected)
    assert [row[:2] for row in shown] == [row[:2] for row in expected]


def tallied(board, title):
    rows = board.table(title)
    assert [row[-1] for row in rows] == sorted((row[-1] for row in rows), reverse=True)
    return {row[0] if len(row) == 2 else row[:-1]: row[-1] for row in rows}


@pytest.mark.parametrize("name", NAMES)
def test_the_demo_lab_fills_every_panel(scraped, name):
    """No one card has both a fan and ECC."""
    choices = [{"host": "demo-03"}, {"host": "demo-06"}] if name == "host" else [{}]
    shown = [scraped.open(name, **chosen).everything() for chosen in choices]
    assert [title for title in shown[0] if not any(panels[title] for panels in shown)] == []


def test_the_fleets_numbers_and_what_needs_attention(scraped):
    board, verdicts = scraped.open("fleet"), scraped.environments.values()
    statuses = Counter(v.status for v in verdicts)
    readings = [reading for host in scraped.hosts.values() for reading in host.readings]
    idle = sum(reading.utilisation_ratio <= 0.1 for reading in readings)
    numbers = {
        "Open alerts": 4,
        **{status.capitalize(): statuses[status] for status in NEEDS_ATTENTION},
        "Silent hosts": 1,
        "Hosts": 20 + len(scraped.odd_names),
        "GPUs": sum(len(host.gpus) for host in scraped.hosts.values()),
        "Idle GPUs": idle,
    }
    assert all(numbers.values())
    assert {title: board.number(title) for title in numbers} == numbers
    troubled = environment_rows(v for v in verdicts if v.status in NEEDS_ATTENTION)
    assert_same_rows_worst_first(
        board.table("Needs attention"), [(*row[:5], row[-1]) for row in troubled]
    )
    assert board.table("Alerts") == [
        ("demo-01", "incompatible-upgrade", "firing"),
        ("demo-02", "incompatible-upgrade", "firing"),
        ("demo-06", "gpu-fault", "firing"),
        ("demo-14", "next-boot-risk", "silenced"),
    ]
    assert board.table("GPUs to look at", "Host", "Why") == [
        ("demo-01", "driver-drops-gpu"),
        ("demo-06", "hardware-fault"),
        ("demo-06", "uncorrected ECC errors"),
        ("demo-03", "throttled: thermal"),
        *[("demo-15", "narrow PCIe link")] * len(scraped.hosts["demo-15"].gpus),
        ("demo-04", "XID 13"),
        ("demo-04", "XID 31"),
        ("demo-06", "XID 94"),
    ]
    assert board.latest("Environments by status") == statuses
    assert board.latest("GPUs in use") == {"idle": idle, "busy": len(readings) - idle}


def test_every_host_has_a_row_even_with_no_gpu(scraped):
    def row(host):
        name, capability = next(((g.name, g.compute_capability) for g in host.gpus), ("", ""))
        cards = (name, str(len(host.gpus)), capability)
        return (host.status, host.name, *cards, host.driver_version, host.system.os, host.presence)

    worst_first = sorted(scraped.hosts.values(), key=lambda host: (rank(host.status), host.name))
    shown = scraped.open("fleet").table("Every host")
    assert shown == list(map(row, worst_first))
    assert ("cpu-only", "demo-12", "", "0", "", "", "linux", "online") in shown


def test_each_server_shows_its_own_health(scraped):
    board = scraped.open("fleet")
    working = [(target, __version__, "works") for target in scraped.targets]
    assert board.table("Servers") == sorted([*working, (scraped.dead, "", "gives no metrics")])
    assert board.latest("Calls, by result")["OK"] > 0
    assert 0 < board.latest("Time for a call, 95th percentile")["Heartbeat"] < 60
    # Nothing listens at the webhook's address. The fourth alert's silence came too late for it.
    assert board.latest("Notifications that failed, and wait") == {"webhook": 4}
    for title, least, most in (("Processor", 0, 64), ("Memory", 1e7, 1e11)):
        values = board.latest(title)
        assert values.keys() == set(scraped.targets)
        assert all(least < value < most for value in values.values())


def test_with_no_server_to_ask_nothing_reads_as_zero(scraped):
    board = Dashboard("fleet", scraped.prometheus, scraped.prometheus.started - 1)
    assert board.instant("Broken") == board.instant("Open alerts") == []
    assert scraped.open("fleet", group="room-1").number("Degraded") == 0


def test_promtool_finds_nothing_wrong_with_the_demo_labs_metrics(scraped):
    command = [require("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=scraped.expositions[-1].encode(), capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_the_rules_fire_once_for_each_alert(scraped):
    scraped.prometheus.wait_for('count(ALERTS{alertstate="firing"}) == 3')
    firing = scraped.prometheus.query('ALERTS{alertstate="firing"}')
    assert sorted((alert["hostname"], alert["alertname"]) for alert in firing) == [
        ("demo-01", "GpufleetIncompatibleUpgrade"),
        ("demo-02", "GpufleetIncompatibleUpgrade"),
        ("demo-06", "GpufleetGpuFault"),
    ]
    rules = [rule for group in scraped.prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert not [rule["name"] for rule in rules if rule["health"] == "err"]
    named = {
        name for rule in rules for name in re.findall(r"(?:gpufleet|process)_\w+", rule["query"])
    }
    assert named <= set(scraped.prometheus.api("label/__name__/values"))


def test_environments_by_cause_owner_host_and_version(scraped):
    board, verdicts = scraped.open("compatibility"), scraped.environments.values()
    troubled = [v for v in verdicts if v.status in NEEDS_ATTENTION]
    assert {s: board.number(s) for s in WORST_FIRST} == Counter(v.status for v in verdicts)
    assert_same_rows_worst_first(board.table("Every environment"), environment_rows(verdicts))
    expected = {
        "By cause": [(cause(v), v.status) for v in verdicts if v.status != "ok"],
        "By owner": [v.owner for v in troubled],
        "By host": [v.host for v in troubled],
        "Drivers": filter(None, (host.driver_version for host in scraped.hosts.values())),
        "Frameworks": [(v.framework, v.version) for v in verdicts if v.framework],
        "CUDA": filter(None, (v.cuda_version for v in verdicts)),
        "cuDNN": filter(None, (v.cudnn_version for v in verdicts)),
    }
    for title, values in expected.items():
        assert tallied(board, title) == Counter(values), title


def test_drift_names_the_copies_that_differ_from_most(scraped):
    board = scraped.open("compatibility")
    assert board.table("Odd ones out", "Environment", "Host", "Version", "cuDNN") == [
        ("vision", "demo-02", "2.18.1", "9.1.0"),
    ]
    assert board.number("Drifting") == 1
    # Of two that differ, neither is the usual one.
    pair = scraped.open("compatibility", hosts=["demo-02", "demo-04"], framework="tensorflow")
    assert pair.table("Odd ones out", "Host") == [("demo-02",), ("demo-04",)]


def test_status_over_time_shows_the_upgrade(scraped):
    board, verdicts = scraped.open("compatibility"), scraped.environments.values()
    assert board.latest("Environments by status") == Counter(one.status for one in verdicts)
    lanes = board.lines("Environments that needed attention")
    keys = [key for key, one in scraped.environments.items() if one.status in NEEDS_ATTENTION]
    assert lanes.keys() == {" ".join(key) for key in keys}
    for key in keys:
        then, *_, now = (WORST_FIRST[int(one) - 1] for one in lanes[" ".join(key)].values())
        assert now == scraped.environments[key].status
        assert then == ("ok" if key[0] in ("demo-01", "demo-02") else now)


def test_variables_offer_every_value_and_narrow_every_panel(scraped):
    board, verdicts = scraped.open("compatibility"), scraped.environments.values()
    assert board.options("hosts") == scraped.open("host").options("host") == scraped.hosts.keys()
    assert board.options("owner") == {one.owner for one in verdicts}
    assert board.options("framework") == {"jax", "tensorflow", "torch"}
    assert board.options("cause") == set(map(cause, verdicts)) - {""}
    groups = {"room-1", 'room "2"\n'}
    assert board.options("group") == scraped.open("fleet").options("group") == groups

    shown = scraped.open("fleet", group='room "2"\n').everything()
    assert set(re.findall(r"demo-\d+", str(shown))) == {"demo-01", "demo-10"}
    assert scraped.open("fleet", group=sorted(groups)).number("Hosts") == 10
    for chosen in ({"cause": "driver-drops-gpu"}, {"hosts": "demo-01"}):
        narrowed = scraped.open("compatibility", **chosen)
        assert set(re.findall(r"demo-\d+", str(narrowed.everything()))) == {"demo-01"}
        assert tallied(narrowed, "Drivers") == {"590.48.01": 1}
        assert narrowed.latest("Environments by status") == {"broken": narrowed.number("broken")}


def readings_by_legend(host):
    """What the Host dashboard's graphs should end on."""
    shown = {}

    def add(title, legend, reading, field, factor=1):
        if reading.HasField(field):
            shown.setdefault(title, {})[legend] = pytest.approx(getattr(reading, field) * factor)

    for gpu in host.gpus:
        card = gpu.uuid[:12]
        shown.setdefault("Memory", {})[f"{card}, at most"] = gpu.memory_bytes
        for reading in (one for one in host.readings if one.uuid == gpu.uuid):
            add("Utilisation", card, reading, "utilisation_ratio")
            add("Memory", card, reading, "memory_used_bytes")
            add("Temperature", card, reading, "temperature_celsius")
            add("Power", card, reading, "power_watts")
            add("Power", f"{card}, at most", reading, "power_limit_watts")
            add("Fan", card, reading, "fan_ratio")
            for title, part in (("PCIe generation", "generation"), ("PCIe lanes", "width")):
                add(title, card, reading, f"pcie_{part}")
                add(title, f"{card}, at most", reading, f"pcie_max_{part}")
            for clock in ("graphics", "memory"):
                add("Clocks", f"{card}, {clock}", reading, f"{clock}_clock_mhz", 1e6)
            for kind in ("corrected", "uncorrected"):
                add("ECC errors", f"{card}, {kind}", reading, f"{kind}_ecc_errors")
            shown.setdefault("Memory by user", Counter()).update(dict(reading.memory_bytes_by_user))
    return shown


# Hot, with ECC and no fan, asleep, off, on Windows, with no GPU, and silent.
@pytest.mark.parametrize("name", [f"demo-{number:02}" for number in (3, 6, 7, 8, 9, 12, 16)])
def test_a_hosts_readings_are_its_own_and_absent_where_it_has_none(scraped, name):
    board, host = scraped.open("host", host=name), scraped.hosts[name]
    verdicts = [one for one in scraped.environments.values() if one.host == name]
    assert WORST_FIRST[int(board.number("Status")) - 1] == host.status
    assert [row["presence"] for row in board.instant("Presence")] == [host.presence]
    drivers = [row["driver_version"] for row in board.instant("Driver")]
    assert drivers == [host.driver_version or "none"]
    assert board.number("Last seen") / 1000 == pytest.approx(host.last_seen, abs=1)
    assert_same_rows_worst_first(board.table("Environments"), environment_rows(verdicts))
    assert sorted(board.table("GPUs")) == sorted(
        (name, gpu.name, gpu.compute_capability, gpu.uuid, gpu.memory_bytes) for gpu in host.gpus
    )
    assert board.latest("Status over time") == {
        f"{one.owner} {one.environment_name} {one.framework}": rank(one.status) + 1
        for one in verdicts
    }
    graphs = [title for title, panel in board.panels.items() if panel["type"] == "timeseries"]
    expected = readings_by_legend(host)
    for title in set(graphs) - {"XID events"}:
        assert board.latest(title) == dict(expected.get(title, {})), title


def test_a_hosts_faults(scraped):
    def endings(name, title):
        latest = scraped.open("host", host=name).latest(title)
        return {legend.rpartition(", ")[2]: value for legend, value in latest.items()}

    assert "thermal" in endings("demo-03", "Throttled or asleep")
    assert endings("demo-07", "Throttled or asleep") == {"asleep": 1}
    assert endings("demo-05", "Throttled or asleep") == {}
    assert endings("demo-04", "XID events") == {"XID 13": 1, "XID 31": 2}
    failing = scraped.open("host", host="demo-06")
    assert failing.table("Alerts") == [("demo-06", "gpu-fault", "firing")]
    assert failing.number("Open alerts") == 1


def test_upgrades_are_marked_when_they_happened(scraped):
    def marks(name, annotation):
        events = scraped.open("host", host=name).annotations(annotation)
        recent = [
            event[1:] for event in events if scraped.upgrades_began - 1 <= event[0] <= scraped.end
        ]
        assert annotation == "Any change" or len(recent) == len(events)
        return recent

    assert marks("demo-01", "Driver upgrades") == [("New driver", {"590.48.01"})]
    assert marks("demo-05", "Driver upgrades") == [("New driver", {"570.133.07"})]
    ((_, tags),) = marks("demo-02", "Environment upgrades")
    assert tags > {"vision", "tensorflow", "9.1.0"}
    assert marks("demo-02", "Driver upgrades") == marks("demo-01", "Environment upgrades") == []
    assert marks("demo-14", "Any change") == [("The host reported a change", set())]
    assert marks("demo-13", "Any change") == []
    assert marks("demo-06", "XID events") == [("XID 94", {scraped.hosts["demo-06"].gpus[0].uuid})]
    changed = scraped.open("host", host="demo-01").number("Last change") / 1000
    assert scraped.upgrades_began - 1 <= changed <= scraped.end


def test_any_name_selects_itself_alone(scraped):
    for name in scraped.odd_names:
        board = scraped.open("host", host=name)
        board.everything()
        assert board.table("Environments", "Host", "Owner", "Environment") == [(name,) * 3]
        assert board.latest("Memory by user") == {name: 7}
        assert board.annotations("Driver upgrades") == []
        narrowed = scraped.open("compatibility", hosts=[name, "demo-13"], owner=name)
        assert narrowed.table("Every environment", "Host") == [(name,)]
    together = scraped.open("compatibility", hosts=scraped.odd_names)
    together.everything()
    assert together.number("broken") == len(scraped.odd_names)


def test_rows_lead_to_the_page_and_to_the_other_dashboards(scraped):
    page = scraped.lab.server.http_url
    board = scraped.open("fleet", page=page)
    by_uid = {committed(name)["uid"]: name for name in NAMES}

    def followed(url):
        parts = urlsplit(url)
        query = parse_qs(parts.query).items()
        chosen = {key[4:]: value for key, (value,) in query if key.startswith("var-")}
        assert (chosen["page"], chosen["group"]) == (page, "$__all")
        return scraped.open(by_uid[parts.path.removeprefix("/d/")], **chosen)

    for row, (url,) in board.links("Needs attention", "Environment"):
        assert row["cause"] in get(url)
    for row, (dashboard, url) in board.links("Every host", "Host"):
        host = scraped.hosts[row["hostname"]]
        assert host.driver_version in get(url)
        there = followed(dashboard)
        assert {name for (name,) in there.table("Environments", "Host")} == {host.name}
        assert there.url(there.board["links"][-1]["url"]) == url
    for heading in ("Owner", "Cause"):
        row, (url,) = board.links("Needs attention", heading)[0]
        assert set(followed(url).table("Every environment", heading)) == {(row[heading.lower()],)}
    _, (url,) = board.links("Alerts", "Kind")[0]
    assert "demo-06" in get(url)


def test_a_thousand_hosts_count_once_while_two_servers_disagree(scraped, tmp_path, started):
    """Each demo host 50 times over, as one server had it before the upgrades and one after."""
    targets, queries = [], str([committed(name) for name in NAMES[:2]])
    for name, exposition in zip(("before", "after"), scraped.expositions, strict=True):
        lines = re.findall(r'.*hostname="demo-\d\d".*', exposition)
        lines = [line for line in lines if line.partition("{")[0] in queries]
        copies = [line.replace('"demo-', f'"ws{copy}-') for copy in range(50) for line in lines]
        copies += ["gpufleet_server_info 1", f"gpufleet_server_database_up {len(targets)}"]
        (tmp_path / name).mkdir()
        (tmp_path / name / "metrics").write_text("\n".join([*copies, ""]))
        files = ThreadingHTTPServer(
            ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / name)
        )
        files.close = files.shutdown
        Thread(target=started(files).serve_forever, daemon=True).start()
        targets.append(f"127.0.0.1:{files.server_port}")
    prometheus = started(MultiTargetPrometheus(tmp_path / "prometheus", targets, 4, token="unused"))
    end = prometheus.settled(servers=2)
    # It keeps what it has, and has less to do.
    for exposition in tmp_path.glob("*/metrics"):
        exposition.unlink()

    fleet, compatibility = (
        Dashboard(name, prometheus, end, step=300).everything() for name in NAMES[:2]
    )
    environments = 50 * sum(key[0] not in scraped.odd_names for key in scraped.environments)
    assert len(fleet["Every host"]) == fleet["Hosts"][0]["Value"] == 1000
    assert len(compatibility["Every environment"]) == environments
    for shown in (fleet, compatibility):
        assert sum(line[end] for line in shown["Environments by status"].values()) == environments
    assert len(compatibility["Environments that needed attention"]) == 40
    assert sum(count for _, count in compatibility["Drivers"]) == 950
    assert sorted(health for *_, health in fleet["Servers"]) == ["database failing", "works"]


def test_the_gpu_picker_narrows_a_hosts_gauges_and_graphs(scraped):
    host = scraped.hosts["demo-06"]
    offered = scraped.open("host", host=host.name).picker("gpu")
    assert offered == {gpu.uuid: f"{gpu.name} {gpu.uuid[:12]}" for gpu in host.gpus}
    gpu = host.gpus[1]
    (reading,) = (one for one in host.readings if one.uuid == gpu.uuid)
    board = scraped.open("host", host=host.name, gpu=gpu.uuid)
    expected = {
        "Utilisation now": reading.utilisation_ratio,
        "Memory now": reading.memory_used_bytes / gpu.memory_bytes,
        "Temperature now": reading.temperature_celsius,
        "Power now, of its limit": reading.power_watts / reading.power_limit_watts,
    }
    assert {title: board.number(title) for title in expected} == pytest.approx(expected)
    assert set(re.findall(r"GPU-\w{8}", str(board.everything()))) == {gpu.uuid[:12]}


def test_gpus_are_compared_across_hosts(scraped):
    cards = [(host, gpu) for host in scraped.hosts.values() for gpu in host.gpus]
    assert len(scraped.open("gpus").table("Every GPU")) == len(cards)
    model = scraped.hosts["demo-06"].gpus[0].name
    heat = {
        (host.name, gpu.uuid[:12]): reading.temperature_celsius
        for host, gpu in cards
        for reading in host.readings
        if (gpu.name, gpu.uuid) == (model, reading.uuid)
    }
    assert len({host for host, _ in heat}) > 1
    board = scraped.open("gpus", model=model)
    shown = board.table("Every GPU", "Host", "UUID", "Temperature")
    assert {row[:2]: row[2] for row in shown} == pytest.approx(heat)
    assert board.number("Hottest card, by model") == pytest.approx(max(heat.values()))
    assert board.latest("Temperature").keys() == {" ".join(key) for key in heat}
