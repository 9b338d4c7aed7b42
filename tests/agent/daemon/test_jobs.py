"""A job's processes end in any order, and none of that makes a second long job of it."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from gpufleet_agent.daemon import jobs
from gpufleet_agent.system.processes.base import PythonProcess, process_source

MAIN, WORKER, OTHER_WORKER = 100, 101, 102
LOADED = "/env/lib/python3.11/site-packages/torch/lib/libc10.so"


class Machine:
    """Made-up processes and a made-up clock, sampled every 30 s."""

    def __init__(self, monkeypatch):
        self.now, self.table, self.on_gpu, self.tracker = 1000.0, {}, set(), jobs.JobTracker()
        clock = SimpleNamespace(monotonic=lambda: self.now, time=lambda: self.now)
        fake = {"Process": self._process, "Error": psutil.Error, "STATUS_ZOMBIE": "zombie"}
        monkeypatch.setattr(jobs, "time", clock)
        monkeypatch.setattr(jobs, "psutil", SimpleNamespace(**fake))
        monkeypatch.setattr(jobs.processes, "loaded_files", lambda _pid: LOADED)
        monkeypatch.setattr(jobs.processes, "is_data_loader", lambda _pid: False)

    def _process(self, pid):
        if pid not in self.table:
            raise psutil.NoSuchProcess(pid)
        process = self.table[pid]
        return SimpleNamespace(
            create_time=lambda: process.started,
            cpu_times=lambda: ((self.now - process.started) * process.cores, 0),
            is_running=lambda: self.table.get(pid) is process,
            status=lambda: process.status,
        )

    def start(self, pid, parent=1, cores=1):
        self.table[pid] = SimpleNamespace(started=self.now, parent=parent, cores=cores, status="")
        self.now += 2

    def end(self, pid, new_parent=1):
        del self.table[pid]
        self.on_gpu.discard(pid)
        for process in self.table.values():
            process.parent = new_parent if process.parent == pid else process.parent

    def listing(self):
        return [
            (PythonProcess("", pid, 0, process_source({}), process.parent), "/env")
            for pid, process in self.table.items()
        ]

    def after(self, minutes=0.5, listing=None):
        """Return each job's whole minutes on the CPU, by its process."""
        for _ in range(int(2 * minutes)):
            self.now += 30
            found = self.tracker.jobs(listing or self.listing(), self.on_gpu, True)
        return {job.process_id: 0 if job.holds_gpu else job.busy_seconds // 60 for job in found}


@pytest.fixture
def machine(monkeypatch):
    """An idle main process, whose two workers have been busy for an hour."""
    machine = Machine(monkeypatch)
    machine.start(MAIN, cores=0)
    machine.start(WORKER, MAIN)
    machine.start(OTHER_WORKER, MAIN)
    assert machine.after(60) == {MAIN: 60}
    return machine


@pytest.mark.parametrize("how", ["gone", "zombie", "gone since the listing", "on Windows"])
def test_workers_that_outlive_their_job_become_one_job_that_counts_from_then(machine, how):
    listing = machine.listing() if how == "gone since the listing" else None
    if how == "zombie":
        machine.table[MAIN].status = "zombie"
    else:
        machine.end(MAIN, new_parent=MAIN if how == "on Windows" else 1)
    assert machine.after(listing=listing) == {WORKER: 0}
    assert machine.after(20) == {WORKER: 20}
    machine.end(WORKER)
    assert machine.after() == {OTHER_WORKER: 0}
    machine.end(OTHER_WORKER)
    assert machine.after() == {}


def test_a_job_outlives_its_workers(machine):
    machine.end(WORKER)
    assert machine.after() == {MAIN: 60}
    machine.end(OTHER_WORKER)
    assert machine.after() == {MAIN: 0}
    machine.end(MAIN)
    assert machine.after() == {}


def test_a_worker_stays_in_its_job_when_a_process_between_them_ends(machine):
    machine.start(103, WORKER)
    assert machine.after(30) == {MAIN: 90}
    machine.end(WORKER)
    assert machine.after() == {MAIN: 90}


@pytest.mark.parametrize(("holder", "left"), [(MAIN, WORKER), (WORKER, MAIN)])
def test_the_time_on_a_gpu_is_not_time_on_the_cpu_once_its_holder_has_ended(machine, holder, left):
    machine.on_gpu.add(holder)
    assert machine.after(60) == {MAIN: 0}
    machine.end(holder)
    assert machine.after() == {left: 0}
    assert machine.after(10) == {left: 10}


@pytest.mark.parametrize("named_parent", [1, MAIN], ids=["Linux", "Windows"])
def test_a_reused_id_inherits_neither_the_job_nor_its_workers(machine, named_parent):
    machine.end(MAIN, named_parent)
    machine.start(MAIN)
    assert machine.after() == {WORKER: 0}
    assert machine.after(5) == {WORKER: 5, MAIN: 5}
    machine.on_gpu.add(MAIN)
    assert machine.after() == {WORKER: 5, MAIN: 0}


@pytest.mark.skipif(sys.platform != "linux", reason="Windows has no zombies")
def test_a_real_zombie_is_no_job(monkeypatch):
    monkeypatch.setattr(jobs, "BUSY_CORES", -1)
    monkeypatch.setattr(jobs.processes, "loaded_files", lambda _pid: LOADED)
    with subprocess.Popen(["sleep", "600"]) as child:
        python = PythonProcess("", child.pid, os.getuid(), process_source({}), 1)
        tracker, running = jobs.JobTracker(), [(python, "/env")]
        found = tracker.jobs(running, (), True)
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert [job.process_id for job in found] == [child.pid]
        assert tracker.jobs(running, (), True) == []
