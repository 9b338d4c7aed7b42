import subprocess
import time

import pytest
from sqlalchemy import update

from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_server.store import tables
from tests.support.programs import require
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

GOOD, BAD = environment(), environment("vision", TF, OLD_CUDNN)
Side = pb.CompareRequest.Side


def pairs(changes):
    return {change.what: (change.before, change.after) for change in changes}


def test_the_contracts_metrics_have_the_contracts_labels(new_lab):
    lab = new_lab()
    lab.host(snapshot(GOOD, gpus=[gpu(), gpu("Quadro M4000", "5.2", 2)]))
    which = {
        "hostname": "ws-07",
        "owner": "user1",
        "environment": "vision",
        "framework": "tensorflow",
    }
    assert lab.series("gpufleet_host_info") == [
        {"hostname": "ws-07", "os": "linux", "driver_version": "550.120"}
    ]
    assert lab.series("gpufleet_host_last_seen_timestamp_seconds") == [{"hostname": "ws-07"}]
    assert lab.series("gpufleet_gpu_info")[0] == {
        "hostname": "ws-07",
        "uuid": gpu().uuid,
        "name": "RTX 3060",
        "compute_capability": "8.6",
    }
    assert lab.series("gpufleet_environment_info") == [
        which | {"framework_version": "2.18.1", "cuda_version": "12.5", "cudnn_version": "9.3.0"}
    ]
    assert lab.series("gpufleet_environment_status") == [
        which | {"status": "broken", "cause": "gpu-too-old"}
    ]


def test_namesakes_get_distinct_series_and_the_first_keeps_its_name(lab):
    newcomer = environment("a/vision")
    lab.host(snapshot(GOOD), snapshot(newcomer, GOOD))
    lab.host(snapshot(GOOD))
    series = {
        (row["hostname"], row["environment"]) for row in lab.series("gpufleet_environment_status")
    }
    assert len(series) == 3
    (first,) = (
        row
        for row in lab.ask("ListVerdicts", pb.Selection(hosts=["ws-07"]))
        if row.environment_name == "vision"
    )
    assert first.environment == GOOD.path


def test_odd_names_survive_as_labels_and_promtool_accepts_them(lab):
    name = '<script>"=1+1\\ 实验\nx'
    lab.host(
        snapshot(environment(name), name=name),
        snapshot(environment(name), name=name, driver="470.256.02"),
    )
    (labels,) = lab.series("gpufleet_environment_status")
    assert (labels["hostname"], labels["environment"]) == (name, name)
    checked = subprocess.run(
        [require("promtool"), "check", "metrics"], input=lab.metrics().encode(), capture_output=True
    )
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_queries_narrow_by_host_owner_and_status_and_refuse_what_names_nothing(new_lab):
    lab = new_lab()
    lab.host(snapshot(GOOD, environment("other", TF, OLD_CUDNN, owner="user2"), name="ws-01"))
    lab.host(snapshot(GOOD, name="ws-02"))

    def verdicts(**selection):
        return sorted((v.host, v.owner) for v in lab.ask("ListVerdicts", pb.Selection(**selection)))

    assert verdicts(hosts=["*2"]) == [("ws-02", "user1")]
    assert verdicts(statuses=["broken"]) == verdicts(owners=["user2"]) == [("ws-01", "user2")]
    for selection in ({"hosts": ["ws-03"]}, {"groups": ["x"]}, {"statuses": ["bad"]}):
        with pytest.raises(InputError):
            verdicts(**selection)


def test_history_lists_changes_newest_first_with_the_verdicts_that_they_moved(lab):
    lab.host(
        snapshot(GOOD), snapshot(GOOD, driver="570.133.07"), snapshot(BAD, driver="570.133.07")
    )
    latest, middle, first = lab.ask("History", pb.HistoryRequest())
    assert pairs(latest.changes)["cudnn"] == ("9.3.0", "9.1.0")
    assert [(v.was, v.status) for v in latest.verdicts] == [("ok", "broken")]
    assert (pairs(middle.changes), list(middle.verdicts)) == (
        {"driver": ("550.120", "570.133.07")},
        [],
    )
    assert first.is_first_report
    assert lab.ask("History", pb.HistoryRequest(limit=1)) == [latest]


def test_two_dates_are_compared_by_the_facts_that_held_on_each(lab):
    host, now = lab.host(snapshot(GOOD)), int(time.time())
    with lab.server.database.writing() as connection:
        connection.execute(update(tables.snapshots).values(taken_at=now - 1000))
    host.report(snapshot(GOOD, driver="570.133.07"), snapshot(BAD, driver="580.95.05"))
    (comparison,) = lab.ask(
        "Compare",
        pb.CompareRequest(one=Side(host="ws-07", time=now - 500), other=Side(host="ws-07")),
    )
    assert pairs(comparison.changes)["driver"] == ("550.120", "580.95.05")
    too_early = pb.CompareRequest(one=Side(host="ws-07", time=1), other=Side(host="ws-07"))
    assert lab.ask("Compare", too_early) == [comparison]


def test_two_hosts_are_compared_environment_by_environment(new_lab):
    lab = new_lab()
    lab.host(snapshot(GOOD, name="works"))
    lab.host(snapshot(environment("envs/vision", TF, OLD_CUDNN), name="here", gpus=[gpu(slot=5)]))
    (comparison,) = lab.ask(
        "Compare", pb.CompareRequest(one=Side(host="works"), other=Side(host="here"))
    )
    assert pairs(comparison.changes) == {
        "nvidia-cudnn-cu12": ("9.3.0.75", "9.1.0.70"),
        "cudnn": ("9.3.0", "9.1.0"),
    }
    assert [(v.host, v.was, v.status) for v in comparison.verdicts] == [("here", "ok", "broken")]


def test_a_plan_changes_nothing(new_lab):
    lab = new_lab()
    lab.host(snapshot(GOOD))
    (plan,) = lab.ask("Plan", pb.PlanRequest(edit=pb.Edit(driver="470")))
    assert [(v.was, v.status) for v in plan.verdicts] == [("ok", "broken")]
    assert (lab.ask("ListVerdicts", pb.Selection())[0].status, lab.alerts()) == ("ok", [])
