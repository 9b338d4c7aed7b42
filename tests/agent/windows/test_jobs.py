"""Running jobs, and `gpufleet run`, with a real venv whose python.exe launches the base's."""

import os
import subprocess
import sys
import time
import venv

import psutil
import pytest

from gpufleet_agent.daemon import jobs
from tests.agent.windows.profiles import scanner_of, with_torch, write

BUSY = """
import ctypes, os, sys
ctypes.CDLL(sys.argv[1])
print(os.getpid(), flush=True)
while True:
    pass
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("jobs") / "env"
    venv.create(prefix)
    with_torch(prefix / "Lib/site-packages")
    return prefix


def run(*words, **variables):
    command = [sys.executable, "-m", "gpufleet_cli", "run", "--", *words]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_a_busy_job_is_reported_with_its_framework(env, monkeypatch):
    monkeypatch.setattr(jobs, "BUSY_CORES", 0.001)
    module = env / "Lib/site-packages/torch/_C.cp311-win_amd64.pyd"
    command = [env / "Scripts/python.exe", "-c", BUSY, module]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        pid = int(launcher.stdout.readline())
        try:
            running, tracker = scanner_of(env).running, jobs.JobTracker()
            deadline = time.monotonic() + 60
            while not (found := tracker.jobs(running, (), True)) and time.monotonic() < deadline:
                time.sleep(0.2)
            (on_gpu,) = tracker.jobs(running, [pid], True)
        finally:
            psutil.Process(pid).kill()
    (job,) = found
    assert (job.process_id, job.environment, job.frameworks) == (pid, str(env), ["torch"])
    assert (job.holds_gpu, on_gpu.holds_gpu) == (False, True)


def test_run_refuses_a_cpu_build_found_on_path_or_behind_a_console_script(env):
    write(env / "Scripts/torchrun.exe", b"MZ\0")
    for words in (["python", "-c", "import torch"], ["torchrun"]):
        done = run(*words, PATH=f"{env}\\Scripts;{os.environ['PATH']}")
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        assert "cpu-build" in done.stderr


def test_run_passes_on_the_variables_and_the_exit_status(monkeypatch):
    monkeypatch.delenv("GRPC_VERBOSITY", raising=False)
    code = "import os, sys; print(os.environ.get('GRPC_VERBOSITY'), sys.argv[1]); sys.exit(77)"
    done = run(sys.executable, "-S", "-c", code, 'a "b"')
    assert (done.returncode, done.stdout) == (77, 'None a "b"\n'), done.stderr
