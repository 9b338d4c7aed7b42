"""A report costs what changed, and gives what judging and comparing everything afresh gives."""

import random

import pytest

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_proto.digest import digest
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.images import add_environment
from gpufleet_server.alerts.judged_report import ReportJudge
from gpufleet_server.ingest import reports
from gpufleet_server.store.environments import PackedEnvironments
from gpufleet_server.verdict_cache import judging
from gpufleet_server.verdict_cache.stacks import EnvironmentVerdicts
from tests.server.ingest.histories import history, outcome
from tests.server.stepped import SteppedServer
from tests.support.image_facts import host
from tests.support.lab import without_workers
from tests.support.snapshots import OLD_CUDNN, TF, environment


def judged_afresh(judge, stored, judgement, _is_wanted):
    whole = Snapshot.FromString(stored.report.snapshot.SerializeToString())
    judge.read(stored.environment_digests)
    for key in stored.environment_digests:
        add_environment(whole, judge.facts[key])
    judged = JudgedSnapshot(whole)
    # The server adds this as it shows a verdict.
    for verdict in judged.verdicts:
        verdict.ClearField("last_running")
    judged.verdicts.sort(key=lambda verdict: verdict.environment)
    return judged


@pytest.fixture
def new_server(tmp_path_factory, monkeypatch, started):
    without_workers(monkeypatch)
    # No alert needs them, and they would take most of the time.
    monkeypatch.setattr(judging, "intervals_of", lambda _stack: None)
    return lambda: started(SteppedServer(tmp_path_factory.mktemp("server"), monkeypatch, {}))


@pytest.mark.parametrize("seed", range(4))
def test_over_any_history_the_short_cuts_change_nothing(new_server, monkeypatch, seed):
    rng, quick, thorough = random.Random(seed), new_server(), new_server()
    for snapshot in history(rng):
        quick.report(snapshot)
        with monkeypatch.context() as patch:
            patch.setattr(reports, "_untouched", lambda *_: set())
            patch.setattr(ReportJudge, "report", judged_afresh)
            thorough.report(snapshot)
        for ours, expected in zip(outcome(quick), outcome(thorough), strict=True):
            assert ours == expected
        firing = [n for n, alert in enumerate(quick.alerts()) if alert.state == "firing"]
        if firing and rng.random() < 0.1:
            number = rng.choice(firing)
            for server in (quick, thorough):
                server.accept(server.alerts()[number])
        quick.move_clock(rng.choice([0, 0, 0, 2500]))
    assert quick.alerts()


def test_the_other_environments_are_not_read_though_an_alert_is_open_on_one(
    new_server, monkeypatch
):
    server, others = new_server(), [environment(f"other{number}") for number in range(5)]
    server.report(host(environments=[environment("a"), environment("b"), *others]))
    others.append(environment("b", TF, OLD_CUDNN))
    server.report(host(environments=[environment("a"), *others]))
    read, restored = set(), set()
    read_facts, restore = PackedEnvironments.read, EnvironmentVerdicts.verdicts

    def reading(facts, connection, digests):
        read.update(digests)
        read_facts(facts, connection, digests)

    def restoring(judged, serialised):
        restored.add(judged.path)
        return restore(judged, serialised)

    monkeypatch.setattr(PackedEnvironments, "read", reading)
    monkeypatch.setattr(EnvironmentVerdicts, "verdicts", restoring)
    server.report(host(environments=[environment("a", TF, OLD_CUDNN), *others]))
    assert server.states() == [("incompatible-upgrade", "firing")] * 2
    assert (read, restored) == ({digest(environment("a")).hex()}, {"/home/user1/a"})
