"""Judges only the driver and the cards, quickly enough for a scheduler's health check."""

from concurrent.futures import ThreadPoolExecutor

from gpufleet_agent.hardware.gpus import read_gpus
from gpufleet_agent.hardware.host import read_host
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.verdicts_pb2 import Verdict


def check_driver(host_root: str, wait_seconds: float) -> list[Verdict]:
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_gpus, host_root, within=wait_seconds)
        # The rules are imported while NVML answers.
        from gpufleet_compat.judge.snapshot import judge_gpus

        host, found = read_host(host_root), reading.result()
    return judge_gpus(
        Snapshot(host=host, gpus_probe=found.probe, gpus=found.gpus, driver=found.driver)
    )
