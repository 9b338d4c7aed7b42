"""Real worker processes."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from itertools import count

import psutil
import pytest

from gpufleet_common.work import Cancelled
from gpufleet_server.runtime import pool
from gpufleet_server.runtime.pool import SMALL_JOB, Pool
from tests.support.services import wait_until

SERVER = """
import time
from gpufleet_server.runtime.pool import Pool
pool = Pool()
print(sum(pool.map(abs, range(100))), flush=True)
time.sleep(600)
"""

# Ctrl-C comes again and again from the start. SIGTERM comes once every worker has started.
SIGNALLED = """
import os, signal, sys, threading, time
from gpufleet_server.runtime import pool
number, workers = getattr(signal, sys.argv[1]), pool.Pool()
signal.signal(number, lambda *_: None)
def send():
    while True:
        os.killpg(0, number)
        time.sleep(0.01)
started = set()
while number == signal.SIGTERM and len(started) < pool.WORKERS:
    started.update(workers.map(os.readlink, ["/proc/self"] * 500))
threading.Thread(target=send, daemon=True).start()
list(workers.map(time.sleep, [0.005] * 100))
workers.close()
print("done", flush=True)
signal.signal(number, signal.SIG_IGN)
"""


def test_a_small_job_starts_no_process():
    assert list(Pool().map(lambda _: os.getpid(), range(3))) == [os.getpid()] * 3


def test_small_jobs_go_to_the_workers_when_several_come_at_once():
    started, release = threading.Semaphore(0), threading.Event()

    def held(_):
        started.release()
        return release.wait(120)

    with closing(Pool()) as workers, ThreadPoolExecutor(2) as threads:
        jobs = [threads.submit(list, workers.map(held, [0])) for _ in range(2)]
        assert all(started.acquire(timeout=120) for _ in jobs)
        try:
            assert list(workers.map(os.readlink, ["/proc/self"])) != [str(os.getpid())]
        finally:
            release.set()
        assert [job.result() for job in jobs] == [[True], [True]]


def test_results_come_in_order_and_a_dropped_job_takes_no_more_items():
    with closing(Pool()) as workers:
        items = count(0, -1)
        results = workers.map(abs, items)
        assert [next(results) for _ in range(100)] == list(range(100))
        results.close()
        assert not workers.is_busy
        assert next(items) > -300


def test_the_work_of_a_killed_worker_is_done_again(caplog):
    with closing(Pool()) as workers:
        pid = next(workers.map(os.readlink, ["/proc/self"] * SMALL_JOB))
        jobs = [workers.map(abs, range(5000)) for _ in range(2)]
        firsts = [next(job) for job in jobs]
        psutil.Process(int(pid)).kill()
        wait_until(lambda: not psutil.pid_exists(int(pid)))
        for first, job in zip(firsts, jobs, strict=True):
            assert [first, *job] == list(range(5000))
    assert caplog.text.count("A worker was killed") == 1


def test_jobs_are_cancelled_when_the_pool_closes():
    workers = Pool()
    under_way = workers.map(abs, count())
    next(under_way)
    workers.close()
    for job in (under_way, workers.map(abs, count())):
        with pytest.raises(Cancelled):
            list(job)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_to_the_servers_process_group_does_not_reach_its_workers(name):
    command = [sys.executable, "-c", SIGNALLED, name]
    done = subprocess.run(command, capture_output=True, start_new_session=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"done\n", b"")


def test_workers_that_were_killed_or_idle_are_replaced(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    with closing(Pool()) as workers:
        with pytest.raises(BrokenProcessPool):
            list(workers.map(os._exit, [1] * SMALL_JOB))
        pids = set(workers.map(os.readlink, ["/proc/self"] * SMALL_JOB))
        assert str(os.getpid()) not in pids
        workers.stop_if_idle()
        assert not any(psutil.pid_exists(int(pid)) for pid in pids)


def test_workers_end_with_a_server_that_is_killed():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:
        assert server.stdout.readline() == b"4950\n"
        children = psutil.Process(server.pid).children()
        server.kill()
        assert server.stderr.read() == b""
    assert children

    def has_ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, children)))
