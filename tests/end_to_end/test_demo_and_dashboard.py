"""`up --demo`, scraped by real Prometheus. tests/dashboards has every query of the dashboards."""

import re
import subprocess

from tests.support.grafana import Dashboard, MultiTargetPrometheus
from tests.support.services import Server, wait_until
from tests.support.trees import working_env
from tests.support.workstation import Workstation


def test_the_demo_lab_suffers_a_bad_upgrade_that_the_dashboard_shows(
    station, started, receiver, tmp_path
):
    working_env(station.home / "vision")
    server = started(
        Server(
            station, "--demo", 20, "--scan", station.home, "--webhook", receiver.url, command="up"
        )
    )
    prometheus = started(MultiTargetPrometheus(tmp_path / "prometheus", [server.http]))
    printed = wait_until(lambda: "/sign-in?" in server.output() and server.output())
    assert re.search(r"^ok +\S+vision +tensorflow 2.18.1 +12.5 +9.3.0", printed, re.MULTILINE)
    assert server.address in printed
    assert f"http://{server.http}/metrics" in printed

    # The line that it prints joins another workstation, here one with no GPU.
    other = Workstation(station.folder / "other")
    token, words = re.search(r"^  echo (\S+) \| gpufleet (.+)$", printed, re.MULTILINE).groups()
    command = [other.program, *words.split(), "--once", "--scan", other.home]
    subprocess.run(command, input=token, text=True, env=other.variables, check=True)

    upgrade = wait_until(lambda: next((b for b in receiver.bodies if b["host"] == "demo-01"), None))
    assert (upgrade["simulated"], upgrade["changes"][0]["to"]) == (True, "590.48.01")
    hosts = server.ask("hosts")["hosts"]
    assert (len(hosts), sum(host["system"]["simulated"] for host in hosts)) == (22, 20)

    prometheus.wait_for('gpufleet_alert_active{hostname="demo-01"}')
    fleet = Dashboard("fleet", prometheus, prometheus.settled(servers=1))
    assert ("demo-01", "incompatible-upgrade", "firing") in fleet.table("Alerts")
    assert {name for (name,) in fleet.table("Every host", "Host")} == {h["name"] for h in hosts}
    assert fleet.number("GPUs") == sum(len(host["gpus"]) for host in hosts)
    assert server.stop() == 0
    assert "Traceback" not in server.output()
