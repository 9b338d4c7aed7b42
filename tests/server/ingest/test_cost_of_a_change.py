"""A report costs what changed, and gives what judging and comparing everything afresh gives."""

import random
from functools import cache

import pytest

from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_proto.digest import digest
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.images import add_environment
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.alerts.judged_report import ReportJudge
from gpufleet_server.ingest import reports
from gpufleet_server.store import tables
from gpufleet_server.store.environments import PackedEnvironments
from gpufleet_server.verdict_cache import judging
from gpufleet_server.verdict_cache.stacks import EnvironmentVerdicts
from tests.server.stepped import SteppedServer
from tests.support.addon_facts import addon, module, with_addons
from tests.support.image_facts import host, image, running
from tests.support.lab import without_workers
from tests.support.snapshots import OLD_CUDNN, TF, UNREADABLE, environment, gpu, unreadable


@cache
def states_of(name, owner):
    def with_(*distributions):
        return with_addons(*distributions, name=name, owner=owner)

    good, bad = (
        addon("kernels", "1.0", module(sass="80")),
        addon("kernels", "2.0", module(sass="90")),
    )
    return [
        *[environment(name, owner=owner)] * 3,
        *[environment(name, TF, OLD_CUDNN, owner=owner)] * 2,
        *(with_(good), with_(bad), with_(good, addon("other", lacks="x"))),
        *(with_(bad, addon("other", lacks="x")), unreadable(name, owner), None),
    ]


@cache
def states_of_image(path):
    states = [
        image(),
        image(NVIDIA_REQUIRE_CUDA="cuda>=13.0"),
        running(image(), has_gpu_device=False),
    ]
    for state in states:
        state.path = path
    return [*states, None]


HOST_FACTS = {
    "driver": ["550.120", "550.120", "570.133.07", "470.256.02"],
    "gpus": [[gpu()], [gpu(), gpu(slot=2)], [gpu(slot=2)], [gpu("GTX 680", "3.0")]],
    "reads_distributions": [True, True, False],
    "not_scanned": [[], [{"reason": "a report has no room"}]],
}


def history(rng):
    choices = [states_of(*named) for named in (("a", "user1"), ("b", "user2"), ("x/a", "user1"))]
    choices += map(states_of_image, ("/opt/conda", "/venv"))
    present, facts = [states[0] for states in choices], {k: v[0] for k, v in HOST_FACTS.items()}
    for _ in range(25):
        snapshot = host(**facts)
        for one in filter(None, present):
            add_environment(snapshot, one)
        if rng.random() < 0.05:
            snapshot.environments_probe.CopyFrom(UNREADABLE)
        yield snapshot
        for _ in range(rng.choice([1, 1, 2])):
            if rng.random() < 0.2:
                name = rng.choice(list(HOST_FACTS))
                facts[name] = rng.choice(HOST_FACTS[name])
            else:
                index = rng.randrange(len(choices))
                present[index] = rng.choice(choices[index])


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


def outcome(server):
    """Return all that reports leave behind, less ids and times."""

    def timeless(message, *fields):
        for field in fields:
            message.ClearField(field)
        for verdict in getattr(message, "verdicts", ()):
            verdict.ClearField("host_id")
        return message

    with server.database.reading() as connection:
        rows = {
            table.name: connection.execute(table.select()).all()
            for table in (tables.alerts, tables.last_working, tables.verdict_changes, tables.hosts)
        }
    return (
        [
            (timeless(Alert.FromString(r.body), "id", "host_id", "started", "ended"), r.pending)
            for r in rows["alerts"]
        ],
        {(*row[1:5], bool(row.gone_since)) for row in rows["last_working"]},
        [(row.snapshot_id, Verdict.FromString(row.verdict)) for row in rows["verdict_changes"]],
        [(row.environment_labels, row.last_running) for row in rows["hosts"]],
    )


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
