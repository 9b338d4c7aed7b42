"""The demo lab and some oddly named hosts, on two servers that verdict real Prometheus scrapes."""

import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from gpufleet_cli.demo import roles
from gpufleet_cli.demo.lab import simulated_agents
from gpufleet_proto.facts_pb2 import GpuReading
from gpufleet_proto.fleet_pb2 import Selection, Silence
from gpufleet_proto.tokens import decode_token
from gpufleet_server.server import running_server
from gpufleet_server.settings import ServerSettings
from gpufleet_server.store.tables import hosts
from tests.support.grafana import Dashboard, MultiTargetPrometheus
from tests.support.lab import Lab
from tests.support.services import free_address, wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot

# Each of the last two would match others, if it were taken for a pattern.
ODD_NAMES = [
    *("<script>", "=1+1", 'say "hi", it\'s', "a\\b", "two\nlines", "实验室-07", "a&b=c #1%+"),
    *("demo-.*", "x|demo-01"),
]


@pytest.fixture(scope="session")
def scraped(tmp_path_factory):
    """After the lab's first minutes. Nothing changes any more."""
    folder = tmp_path_factory.mktemp("dashboards")
    tables = {"groups": {"room-1": "demo-0*", 'room "2"\n': ["demo-01", "demo-10"]}}
    settings = {"tables": tables, "silent_after": 3600, "webhook": f"http://{free_address()}/"}
    with ExitStack() as stack:
        lab = stack.enter_context(closing(Lab(folder, **settings)))
        places = (folder / "server", "127.0.0.1:0", "127.0.0.1:0")
        second = stack.enter_context(running_server(ServerSettings(*places, **settings)))
        targets = [s.http_url.removeprefix("http://") for s in (lab.server, second)]
        dead = free_address()
        prometheus = MultiTargetPrometheus(folder / "prometheus", [*targets, dead], 2)
        stack.callback(prometheus.close)
        join = decode_token(lab.token("join"))
        agents = stack.enter_context(simulated_agents(20, join, folder / "demo"))
        odd = {
            name: lab.host(snapshot(environment(name, TF, OLD_CUDNN, owner=name), name=name))
            for name in ODD_NAMES
        }
        prometheus.settled(servers=2)
        before, upgrades_began = lab.metrics(), time.time()
        for agent in agents:
            agent.report(160)
        prometheus.wait_for("min(gpufleet_server_outbox_messages) == 4")
        lab.ask(
            "CreateSilence", Silence(host="demo-14", ends=int(time.time()) + 3600, reason="known")
        )
        for name, host in odd.items():
            reading = GpuReading(uuid=gpu().uuid, utilisation_ratio=0.5, memory_used_bytes=9)
            reading.memory_bytes_by_user[name] = 7
            host.beat(readings=[reading])
        # Heartbeats are written in batches. None may be left, to undo the next step.
        wait_until(lambda: next(iter(lab.ask("ListHosts", Selection(hosts=[name])))).readings)
        with lab.server.database.writing() as connection:
            unplugged = hosts.c.label == roles.name_of(roles.UNPLUGGED)
            connection.execute(update(hosts).where(unplugged).values(last_seen=time.time() - 4000))
        prometheus.wait_for('count(gpufleet_host_presence{presence="silent"}) == 2')
        end = prometheus.settled(servers=2)
        yield SimpleNamespace(
            lab=lab,
            prometheus=prometheus,
            targets=targets,
            dead=dead,
            end=end,
            upgrades_began=upgrades_began,
            expositions=(before, lab.metrics()),
            odd_names=ODD_NAMES,
            hosts={host.name: host for host in lab.ask("ListHosts", Selection())},
            environments={
                (verdict.host, verdict.owner, verdict.environment_name, verdict.framework): verdict
                for verdict in lab.ask("ListVerdicts", Selection())
                if verdict.environment
            },
            open=lambda name, **chosen: Dashboard(name, prometheus, end, **chosen),
        )
