"""Whatever happens to a server, its stored verdicts are those of judging afresh."""

import random
import threading
from collections import Counter

import pytest
from sqlalchemy import delete, func, select

from gpufleet_compat.judge import stack
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.model.findings import TRY_IT, unknown
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_server.fleet import background_judging, loading
from gpufleet_server.store import tables
from gpufleet_server.verdict_cache import cache, judging, results, rules_version
from gpufleet_server.verdict_cache.cache import VerdictCache
from tests.support.lab import without_workers
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot
from tests.support.varied_fleet import VariedHost

CACHE = (tables.verdicts, tables.driver_intervals, tables.host_verdicts)


@pytest.fixture
def judged(monkeypatch):
    """The jobs of the stacks that are judged from now on."""
    jobs = []
    without_workers(monkeypatch)
    monkeypatch.setattr(
        results, "judge_stack", lambda job: jobs.append(job) or judging.judge_stack(job)
    )
    return jobs


def outcomes(verdicts):
    return Counter(
        (v.host, v.environment, v.owner, v.framework, v.gpu_id, v.status, str(v.findings))
        for v in verdicts
    )


def statuses(lab):
    return sorted(labels["status"] for labels in lab.series("gpufleet_environment_status"))


def empty(lab, *which):
    with lab.server.database.writing() as connection:
        for table in which:
            connection.execute(delete(table))


def rows(lab, table):
    with lab.server.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def hold_the_background(monkeypatch):
    go, resume = threading.Event(), background_judging.BackgroundJudging.resume
    monkeypatch.setattr(
        background_judging.BackgroundJudging, "resume", lambda self: go.is_set() and resume(self)
    )
    monkeypatch.setattr(loading, "JUDGED_AT_ONCE", 0)
    return go


def test_every_verdict_is_that_of_judging_afresh(lab):
    rng, stations = random.Random(0), [VariedHost(number) for number in (2, 13, 17)]
    for station in stations:
        del station.recipes[2:10]
    hosts = {station: lab.host(station.snapshot()) for station in stations}

    def change_the_driver():
        station = rng.choice(stations)
        station.driver = rng.choice(["470.256.02", "550.120", "590.48.01"])

    def move_an_environment():
        stations[0].recipes[0], stations[2].recipes[0] = (s.recipes[0] for s in stations[::-2])

    events = [change_the_driver] * 3 + [move_an_environment, lab.restart] * 2
    events += [lambda table=table: empty(lab, table) for table in CACHE]
    events += [lambda: VerdictCache(lab.server.database).forget_unused()]
    for event in rng.sample(events, len(events)):
        event()
        facts = [station.snapshot() for station in stations]
        for station, one in zip(stations, facts, strict=True):
            hosts[station].report(one)
        expected = outcomes(verdict for one in facts for verdict in judge(one))
        assert outcomes(lab.ask("ListVerdicts", pb.Selection())) == expected


def test_a_restart_and_a_new_kernel_judge_nothing(lab, judged):
    facts = snapshot(environment(), environment("ocr", TF, OLD_CUDNN))
    host = lab.host(facts)
    assert statuses(lab) == ["broken", "ok"]
    judged.clear()
    lab.restart()
    facts.host.kernel = "6.8.0-60-generic"
    host.report(facts)
    assert [v.status for v in lab.ask("ListVerdicts", pb.Selection())] == ["broken", "ok"]
    assert (statuses(lab), judged) == (["broken", "ok"], [])


def test_a_change_judges_that_environment_alone(new_lab, judged):
    others = [environment(f"project{number}", f"torch==2.{number}.0") for number in range(3, 7)]
    host = new_lab().host(snapshot(environment(), *others))
    judged.clear()
    host.report(snapshot(environment("vision", TF, OLD_CUDNN), *others))
    assert len(judged) == 1


@pytest.mark.parametrize("in_background", [False, True])
def test_new_rules_replace_the_stored_verdicts(new_lab, monkeypatch, in_background):
    lab = new_lab()
    lab.host(snapshot(environment()))
    assert statuses(lab) == ["ok"]
    go = hold_the_background(monkeypatch) if in_background else None
    for module in (cache, loading, rules_version):
        monkeypatch.setattr(module, "rules_version", lambda: "newer")
    without_workers(monkeypatch)
    monkeypatch.setattr(stack, "IMPORT_RULES", [lambda *_: [unknown("A new doubt.", fix=TRY_IT)]])
    lab.restart()
    if go:
        assert statuses(lab) == ["ok"]
        go.set()
        wait_until(lambda: statuses(lab) == ["unknown"])
    assert statuses(lab) == ["unknown"]
    (verdict,) = lab.ask("ListVerdicts", pb.Selection())
    assert verdict.findings[0].summary == "A new doubt."


def test_what_has_yet_to_be_judged_is_unknown_and_never_ok(new_lab, monkeypatch):
    lab = new_lab()
    lab.host(snapshot(environment(), environment("ocr", TF, OLD_CUDNN)))
    assert statuses(lab) == ["broken", "ok"]
    go = hold_the_background(monkeypatch)
    # As a release that stored no verdicts leaves it.
    empty(lab, *CACHE)
    lab.restart()
    assert statuses(lab) == ["unknown", "unknown"]
    go.set()
    wait_until(lambda: statuses(lab) == ["broken", "ok"])


def test_driver_intervals_follow_a_new_driver_and_old_results_are_forgotten(lab):
    lab.host(snapshot(environment(), driver="550.120"), snapshot(environment(), driver="580.95.05"))
    wait_until(lambda: rows(lab, tables.driver_intervals) == 4)
    VerdictCache(lab.server.database).forget_unused()
    assert [rows(lab, table) for table in CACHE] == [2, 2, 1]
