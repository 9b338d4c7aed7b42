"""Two servers on one PostgreSQL database."""

import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from gpufleet_server.store.database import Database
from tests.server.maintenance.rig import BROKEN, distinct, reaches, sql, step
from tests.support.services import free_address, get, wait_until
from tests.support.snapshots import environment

VISION = environment()


def fleet_series(server):
    lines = get(f"http://{server.http}/metrics").splitlines()
    # Each server sums up usage at moments of its own.
    its_own = ("gpufleet_server", "gpufleet_usage")
    return [line for line in lines if line.startswith("gpufleet_") and not line.startswith(its_own)]


def test_they_take_agents_alike_agree_send_each_alert_once_and_either_may_be_killed(
    new_server, new_postgresql_database, receiver
):
    def everyone_reports(number, **facts):
        def report(name):
            reaches(hosts[name], step(number, VISION, name=name, **facts))
            wait_until(lambda: reaches(hosts[name]))

        with ThreadPoolExecutor() as pool:
            list(pool.map(report, hosts))

    def message_counts():
        return Counter((body["host"], body["state"]) for body in distinct(receiver.bodies))

    def all_is_sent():
        return not sql(url, "SELECT id FROM outbox WHERE sent_at IS NULL")

    url, places = new_postgresql_database(), [free_address(), free_address()]
    flags = ["--webhook", receiver.url, "--advertise", places[0], "--advertise", places[1]]
    first = new_server(*flags, database=url, address=places[0])
    second = new_server(*flags, database=url, address=places[1], name="two", ca=first.data / "ca")
    hosts = {}
    # Each host chooses by its random id.
    while len(hosts) < 8 or {host.reporter.address for host in hosts.values()} != set(places):
        name = f"ws-{len(hosts)}"
        hosts[name] = (first, second)[len(hosts) % 2].host(step(0, VISION, name=name))
        assert len(hosts) < 40
    everyone_reports(1, driver=BROKEN)
    wait_until(all_is_sent)
    assert sorted(body["host"] for body in receiver.bodies) == sorted(hosts)
    wait_until(lambda: fleet_series(first) == fleet_series(second))
    assert len(second.series("gpufleet_alert_active")) == len(hosts)

    first.stop(signal.SIGKILL)
    everyone_reports(2)
    wait_until(all_is_sent)
    first.start()
    second.stop(signal.SIGKILL)
    everyone_reports(3, driver=BROKEN)
    wait_until(all_is_sent)
    assert len(receiver.bodies) == 3 * len(hosts)
    assert message_counts() == {
        (name, s): n for name in hosts for s, n in [("firing", 2), ("resolved", 1)]
    }
    assert [first.steps(host) for host in hosts.values()] == [[0, 1, 2, 3]] * len(hosts)
    assert "Traceback" not in first.output() + second.output()


def test_they_may_first_start_at_the_same_moment(new_postgresql_database):
    url = new_postgresql_database()
    opening = [sys.executable, "-c", f"import {Database.__module__} as d; d.Database({url!r})"]
    assert [process.wait(90) for process in [subprocess.Popen(opening) for _ in range(2)]] == [0, 0]
    assert len(sql(url, "SELECT * FROM alembic_version")) == 1
