"""What the server makes of the jobs in a heartbeat."""

from contextlib import closing

import pytest

from gpufleet_proto.agent_pb2 import HeartbeatRequest, RunningJob
from gpufleet_proto.fleet_pb2 import AcceptAlertRequest, Silence
from gpufleet_server.alerts.job_on_cpu import MAX_OPEN_FOR_A_USER, JobMonitor
from gpufleet_server.notify.mail import Mail
from gpufleet_server.notify.silences import is_silenced
from gpufleet_server.settings import Table
from tests.support.lab import Lab
from tests.support.snapshots import environment, snapshot

BROKEN = snapshot(environment(), driver="470.256.02")


@pytest.fixture
def beat(tmp_path, monkeypatch):
    """Sends jobs, sweeps at once, and returns the alerts."""
    monitors, sweep = [], JobMonitor.sweep
    note = JobMonitor.note
    monkeypatch.setattr(JobMonitor, "sweep", lambda _self: None)
    monkeypatch.setattr(JobMonitor, "note", lambda *a: (monitors.append(a[0]), note(*a)))
    with closing(Lab(tmp_path, hide_users=True)) as lab:
        host = lab.host(BROKEN)

        def send(*jobs):
            host.reporter.send(host.latest, HeartbeatRequest(jobs=jobs))
            sweep(monitors[-1])
            return lab.alerts()

        send.lab = lab
        yield send


def job(**changes):
    (facts,) = BROKEN.environments
    fields = {
        "process_id": 7,
        "environment": facts.path,
        "user": "user2",
        "frameworks": [facts.sites[0].builds[0].framework],
        "age_seconds": 900,
        "busy_seconds": 600,
    }
    return RunningJob(**fields | changes)


def test_a_job_that_did_not_fall_back_raises_nothing(beat):
    assert not beat(
        job(process_id=1, busy_seconds=599),
        job(process_id=2, busy_seconds=float("nan")),
        job(process_id=3, holds_gpu=True),
        job(process_id=4, frameworks=["jax"]),
        job(process_id=5, environment="/elsewhere"),
        job(process_id=6, variables={"CUDA_VISIBLE_DEVICES": "-1"}),
    )


def test_it_lasts_as_long_as_the_job_and_goes_to_whoever_runs_it(beat):
    (alert,) = beat(job(variables={"CUDA_VISIBLE_DEVICES": "0"}))
    assert "on the CPU for 10 minutes" in alert.summary
    assert "user2" not in str(alert)
    alias = alert.verdicts[0].owner
    assert is_silenced(alert, [Silence(owner=alias, kind="job-on-cpu")])
    tables = {"smtp": {"server": "mail:25", "from": "a@b"}, "owners": {alias: "c@d"}}
    mail = Mail("mail", Table("[[channel]]", {"owners": True}), tables)
    assert [owner for owner, _ in mail.for_owners(alert, {})] == [alias]
    beat.lab.restart()
    assert [a.state for a in beat(job(busy_seconds=0))] == ["firing"]
    assert [a.resolution for a in beat()] == ["finished"]


def test_an_accepted_job_is_not_raised_again(beat):
    (alert,) = beat(job())
    beat.lab.ask("AcceptAlert", AcceptAlertRequest(id=alert.id))
    beat(job())
    assert [a.resolution for a in beat(job(), job(process_id=8))] == ["", "accepted"]


def test_one_users_many_jobs_raise_few_alerts(beat):
    jobs = [*(job(process_id=number) for number in range(20)), job(process_id=20, user="user3")]
    assert len(beat(*jobs)) == MAX_OPEN_FOR_A_USER + 1
