"""Real busy processes, a real agent and a real server."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.services import Agent, Server, get, wait_until
from tests.support.trees import Env, elf, write
from tools.stand_in import Card, Process

JOB = """
import ctypes, os, sys, time
if "unloaded" not in sys.argv:
    ctypes.CDLL(os.environ["FRAMEWORK"])
is_idle = "workers" in sys.argv and os.fork()
if "loading" in sys.argv and not is_idle:
    # PR_SET_NAME, as PyTorch's DataLoader calls it in each worker.
    ctypes.CDLL(None).prctl(15, b"pt_data_worker")
print(flush=True)
while True:
    time.sleep(1 if is_idle else 0.02)
    sum(range(200_000))
"""
# With any use at all counted as busy, the test holds on a loaded machine.
AGENT = """#!{python}
from gpufleet_agent.daemon import jobs
from gpufleet_cli.main import main
jobs.BUSY_CORES = 0.02
main()
"""


class Job:
    def __init__(self, env, *arguments, **variables):
        variables |= {"FRAMEWORK": str(env.site / "torch/lib/libc10.so")}
        self.popen = subprocess.Popen(
            [env.path / "bin/python", "-Sc", JOB, "--password=hunter2", *arguments],
            env=variables | {"PYTHONHOME": sys.base_prefix},
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.pid = self.popen.pid
        self.popen.stdout.readline()

    def close(self):
        if self.popen.returncode is None:
            with self.popen, suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)


def environment(path):
    env = Env.venv(path).torch().add({"torch/lib/libc10.so": elf("libc10.so")})
    (path / "bin/python").unlink()
    (path / "bin/python").symlink_to(os.path.realpath(sys.executable))
    return env


def test_only_the_job_that_fell_back_raises_an_alert(station, started, receiver):
    broken = environment(station.home / "broken")
    working = environment(station.home / "working").pip_cuda("12.4", "9.1.0.70")
    server = started(Server(station, "--cpu-job-after", "2s", "--webhook", receiver.url))
    on_gpu = started(Job(broken, "workers"))
    station.driver.set_state("580.95.05", [Card(processes=[Process(on_gpu.pid, 1 << 30)])])
    started(Job(broken, CUDA_VISIBLE_DEVICES=""))
    started(Job(broken, "unloaded"))
    started(Job(broken, "workers", "loading"))
    started(Job(working))
    fell_back = started(Job(broken, "workers"))
    token = server.token()
    station.program = write(station.folder / "agent.py", AGENT.format(python=sys.executable))
    station.program.chmod(0o755)
    started(Agent(station, token, "--heartbeat", "1s"))

    (alert,) = receiver.wait_for(1)
    assert (alert["kind"], alert["process_id"]) == ("job-on-cpu", fell_back.pid)
    assert alert["verdicts"][0]["findings"][0]["cause"] == "cuda-missing"
    assert "hunter2" not in str(alert)
    wait_until(
        lambda: [s["kind"] for s in server.series("gpufleet_alert_active")] == ["job-on-cpu"]
    )
    assert f"Process {fell_back.pid} in broken" in get(f"http://{server.http}/alerts")

    fell_back.close()
    _, ended = receiver.wait_for(2)
    assert (ended["id"], ended["resolution"]) == (alert["id"], "finished")
    assert len(server.ask("alerts")["alerts"]) == 0
