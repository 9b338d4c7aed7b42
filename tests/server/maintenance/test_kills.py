"""SIGKILL at seeded random moments, under load. For a longer run, set KILLS=200."""

import os
import random
import signal
import sys
import time
from pathlib import Path

from sqlalchemy import func, select

from gpufleet_server.store import tables
from tests.server.maintenance.rig import BROKEN, WORKING, distinct, step, steps_in
from tests.support.services import Process, wait_until
from tests.support.snapshots import environment
from tests.support.trees import write_all

# Half of them on each database.
KILLS, SEED = int(os.environ.get("KILLS", 20)) // 2, int(os.environ.get("KILLS_SEED", 1))
CYCLE = [WORKING, WORKING, BROKEN, BROKEN]


class BusyAgent(Process):
    def __init__(self, folder, token):
        self.folder = folder
        write_all(folder, {"step": "0", "acknowledged": "-1"})
        for number, driver in enumerate(CYCLE):
            made = step(0, environment(), driver=driver, name=folder.name)
            (folder / f"cycle-{number}").write_bytes(made.SerializeToString())
        script = Path(__file__).with_name("busy_agent.py")
        super().__init__([sys.executable, script, folder, token], folder / "log")

    def acknowledged(self):
        assert self.popen.poll() in (None, 0), self.output()
        return int((self.folder / "acknowledged").read_text())


def is_all_sent(database):
    """Return True if the outbox is empty, first expiring a killed server's 30-second leases."""
    unsent = tables.outbox.c.sent_at.is_(None)
    with database.writing() as connection:
        connection.execute(tables.outbox.update().where(unsent).values(due_at=0))
        return not connection.scalar(select(func.count()).where(unsent))


def test_no_snapshot_or_alert_is_lost_or_doubled(
    new_server, database_url, receiver, started, open_folder
):
    rng = random.Random(f"{SEED} {bool(database_url)}")
    server = new_server("--webhook", receiver.url, database=database_url)
    agents = [started(BusyAgent(open_folder / f"ws-{n}", server.token())) for n in range(3)]
    wait_until(lambda: min(agent.acknowledged() for agent in agents) >= 0)
    victims = [server if number % 5 < 2 else rng.choice(agents) for number in range(KILLS)]
    rng.shuffle(victims)
    for victim in victims:
        at_work = rng.choice(agents) if victim is server else victim
        before = at_work.acknowledged()
        # Its queue is the busiest time, so a kill does not always wait for that to be over.
        if rng.random() < 0.6:
            wait_until(lambda agent=at_work, before=before: agent.acknowledged() > before)
        time.sleep(rng.uniform(0, 0.4))
        assert victim.stop(signal.SIGKILL) == -signal.SIGKILL, victim.output()
        victim.start()
    for agent in agents:
        (agent.folder / "stop").touch()
    assert [agent.popen.wait(120) for agent in agents] == [0] * len(agents)

    with server.opened() as database:
        wait_until(lambda: is_all_sent(database), 90 + KILLS)
        with database.reading() as connection:
            ids = dict(connection.execute(select(*tables.hosts.c["label", "id"])).all())
        assert len(ids) == len(agents)
        for agent in agents:
            steps = list(range(agent.acknowledged() + 1))
            assert steps_in(database, ids[agent.folder.name]) == steps
            states = {}
            for body in distinct(receiver.bodies):
                if body["host"] == agent.folder.name:
                    states.setdefault(body["id"], []).append(body["state"])
            raised, resolved = len(steps[2::4]), len(steps[4::4])
            expected = [["firing"]] * (raised - resolved) + [["firing", "resolved"]] * resolved
            assert sorted(states.values()) == expected
    assert {alert.id for alert in server.alerts()} == {body["id"] for body in receiver.bodies}
    assert "Traceback" not in server.output()
    print(
        f"{KILLS} kills, {victims.count(server)} of the server: "
        f"{sum(agent.acknowledged() + 1 for agent in agents)} Snapshots, {len(server.alerts())} "
        f"alerts, {len(receiver.bodies) - len(distinct(receiver.bodies))} messages sent again"
    )
