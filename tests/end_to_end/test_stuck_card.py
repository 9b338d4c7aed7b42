"""A card that needs a reset, from NVML through a real agent and server to Prometheus."""

from tests.support.services import Agent, Prometheus, Server, wait_until
from tools.stand_in import RESET_REQUIRED, Card


def test_a_stuck_card_alerts_and_is_not_offered_until_it_is_reset(
    station, started, receiver, tmp_path
):
    def offered():
        return [gpu["uuid"] for gpu in server.ask("find")["gpus"]]

    first, second = Card(), Card(slot=2)
    station.install_driver(cards=[first, second])
    server = started(Server(station, "--webhook", receiver.url))
    prometheus = started(Prometheus(tmp_path, server.http, token=server.token("metrics")))
    started(Agent(station, server.token(), "--heartbeat", "1s"))
    wait_until(lambda: server.series("gpufleet_gpu_temperature_celsius"))

    stuck = Card(slot=2, values={"field_error": RESET_REQUIRED})
    station.driver.set_state("580.95.05", [first, stuck])
    (alert,) = receiver.wait_for(1)
    assert (alert["kind"], alert["findings"][0]["cause"]) == ("gpu-fault", "driver-stuck")
    prometheus.wait_for('ALERTS{alertname="GpufleetGpuFault", alertstate="firing"}')
    prometheus.wait_for('gpufleet_host_status{status="broken"}')
    assert offered() == [first.uuid]

    station.driver.set_state("580.95.05", [first, second])
    notified = [(body["kind"], body["state"]) for body in receiver.wait_for(2)]
    assert notified == [("gpu-fault", "firing"), ("gpu-fault", "resolved")]
    assert len(offered()) == 2
