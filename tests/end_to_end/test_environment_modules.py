"""Stacks that come from environment modules, through the real command, agent and server."""

import json
import os
import pwd
import re
import subprocess

import pytest

from gpufleet._internal.local_scan import scope_of
from gpufleet_agent.snapshot import take_snapshot
from gpufleet_proto.facts_pb2 import Probe
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.end_to_end.test_standalone_packages import cupy
from tests.support.modules import really_run, set_up
from tests.support.services import Agent, Server, wait_until
from tests.support.trees import Env, cudnn_files, elf, toolkit, write, write_all
from tests.support.workstation import outcome
from tools.stand_in import VERSION_MISMATCH, Card, Process


@pytest.fixture
def site(station):
    """Return the folder of modulefiles of a site with Lmod, two CUDAs and a cuDNN."""
    apps, modules = station.home / "apps", station.home / "apps/modulefiles"
    for version in ("11.8", "12.5"):
        folder = toolkit(apps / f"CUDA/{version}", version)
        code = f'prepend_path("LD_LIBRARY_PATH", "{folder}/lib64")\nsetenv("CUDA_HOME", "{folder}")'
        code += f'\nsetenv("XLA_FLAGS", "--xla_gpu_cuda_data_dir={folder}")'
        write(modules / f"CUDA/{version}.lua", f'{code}\nprepend_path("PATH", "{folder}/bin")')
    write_all(apps / "cuDNN/lib", cudnn_files("9.3.0", "12.5", rpath="$ORIGIN"))
    write(modules / "cuDNN/9.3", f"#%Module\nprepend-path LD_LIBRARY_PATH {apps}/cuDNN/lib\n")
    write(station.root / "etc/profile.d/site.sh", f"{set_up('lmod')}module use {modules}\n")
    return modules


@pytest.fixture
def logged_in(station, site):
    """Return the variables of a shell that has read the site's profile."""
    variables = really_run(station.root / "etc/profile.d/site.sh", station.home)
    return {name: variables[name] for name in ("MODULEPATH", "LMOD_CMD")}


def venv(station, activation=""):
    env = Env.venv(station.home / "vision").tensorflow()
    with (env.path / "bin/activate").open("a") as script:
        script.write(f"{activation}\n")
    return env


def provide_tensorflow(site, variable):
    python = Env(site.parent / "Python/3.11")
    write(python.path / "bin/python3", elf("python"))
    write(python.site / "sitecustomize.py", "# Adds the folders of EBPYTHONPREFIXES.\n")
    framework = Env(site.parent / "TensorFlow/2.18.1").tensorflow()
    added = framework.site if variable == "PYTHONPATH" else framework.path
    level = site.parent / "compiler"
    write(site / "GCC/13.lua", f'prepend_path("MODULEPATH", "{level}")')
    write(level / "Python/3.11.lua", f'prepend_path("PATH", "{python.path}/bin")')
    code = f'depends_on("Python", "CUDA/12.5", "cuDNN")\nprepend_path("{variable}", "{added}")'
    return write(level / "TensorFlow/2.18.1.lua", code)


def test_the_fix_for_a_missing_cuda_loads_the_modules_that_have_it(station, site, logged_in):
    env = venv(station, "module load CUDA/11.8")
    verdict = station.verdict(env.path, **logged_in)
    assert outcome(verdict).startswith("broken cuda-missing")
    assert "CUDA/12.5 and cuDNN/9.3" in verdict["findings"][0]["fix"]
    assert station.run("fix", env.path, "--yes", **logged_in).returncode == 0
    assert outcome(station.verdict(env.path, **logged_in)) == "ok"
    script = f". {station.root}/etc/profile.d/site.sh; . {env.path}/bin/activate"
    real = really_run(write(station.home / "job.sh", script), station.home)
    assert real["LOADEDMODULES"] == "CUDA/12.5:cuDNN/9.3"


def test_a_package_that_searches_for_cuda_does_not_find_a_module_that_is_not_loaded(
    station, site, logged_in
):
    write(site.parent / "CUDA/12.5/lib64/libnvrtc.so.12", elf("libnvrtc.so.12"))
    env = Env.venv(station.home / "arrays").add(cupy(searches=True))
    write(env.path / "bin/activate", "module load CUDA/11.8\n")
    verdict = station.verdict(env.path, **logged_in)
    assert outcome(verdict).startswith("broken cuda-missing")
    assert "CUDA/12.5" in verdict["findings"][0]["fix"]


def test_a_modulefile_that_is_not_understood_gives_unknown(station, site, logged_in):
    path = write(site / "odd/1.lua", '\nsource_sh("bash", "/opt/setup.sh")')
    verdict = station.verdict(venv(station, "module load odd").path, **logged_in)
    assert verdict["status"] == "unknown"
    assert f"line 2 of {path}" in " ".join(verdict["findings"][0]["evidence"])


@pytest.mark.parametrize("variable", ["PYTHONPATH", "EBPYTHONPREFIXES"])
def test_a_framework_that_a_module_provides_is_an_environment(station, site, variable):
    path = provide_tensorflow(site, variable)
    verdict = station.verdict()
    assert (verdict["environment"], verdict["environment_name"]) == (str(path), "TensorFlow/2.18.1")
    assert (outcome(verdict), verdict["cudnn_version"]) == ("ok", "9.3.0")
    (site / "CUDA/12.5.lua").unlink()
    verdict = station.verdict()
    assert verdict["status"] == "broken"
    assert "no module CUDA/12.5, which TensorFlow/2.18.1 needs" in json.dumps(verdict["findings"])


def test_plan_predicts_a_new_default_and_then_it_raises_the_alert(station, site, started, receiver):
    venv(station, "module load CUDA cuDNN")
    provide_tensorflow(site, "PYTHONPATH")
    server = started(Server(station, "--webhook", receiver.url))
    started(Agent(station, server.token()))
    wait_until(lambda: server.statuses() == {"vision": "ok", "TensorFlow/2.18.1": "ok"})

    def planned(*change):
        return {v["environment_name"]: v["status"] for v in server.ask("plan", *change)["verdicts"]}

    assert planned("--default-module", "CUDA/11.8") == {"vision": "broken"}
    assert planned("--remove-module", "CUDA/11.8") == {}
    assert set(planned("--remove-module", "CUDA/12.5").values()) == {"broken"}
    assert len(planned("--remove-module", "cuDNN/9.3")) == 2
    (site / "CUDA/default").symlink_to("11.8.lua")
    (alert,) = receiver.wait_for(1)
    reason = [alert["changes"][0][key] for key in ("what", "from", "to")]
    assert (alert["kind"], reason) == (
        "incompatible-upgrade",
        ["module CUDA", "CUDA/12.5", "CUDA/11.8"],
    )


def test_removing_a_frameworks_own_module_is_predicted_and_raises_the_alert(
    station, site, started, receiver
):
    path = provide_tensorflow(site, "PYTHONPATH")
    server = started(Server(station, "--webhook", receiver.url))
    started(Agent(station, server.token()))
    wait_until(lambda: server.statuses() == {"TensorFlow/2.18.1": "ok"})
    (predicted,) = server.ask("plan", "--remove-module", "TensorFlow/2.18.1")["verdicts"]
    code = path.read_text()
    path.unlink()
    (alert,) = receiver.wait_for(1)
    assert alert["summary"].endswith("module TensorFlow TensorFlow/2.18.1 to none.")
    assert (outcome(predicted), alert["rollback"]) == ("broken package-conflict", [])
    assert alert["verdicts"][0]["findings"] == predicted["findings"]
    write(path, code)
    assert receiver.wait_for(2)[1]["state"] == "resolved"


def test_a_module_that_only_moved_or_is_long_gone_is_not_listed(station, site):
    path = provide_tensorflow(site, "PYTHONPATH")
    memory, scope = AgentMemory(), scope_of([str(station.home)], [], str(station.root))

    def listed():
        snapshot = take_snapshot(scope, memory=memory)
        return {one.path: one.probe.state for one in snapshot.environments}

    assert listed() == {str(path): Probe.READ}
    moved = write(site / "TensorFlow/2.18.1.lua", f'load("GCC")\n{path.read_text()}')
    path.unlink()
    assert listed() == {str(moved): Probe.READ}
    moved.unlink()
    assert listed() == {str(moved): Probe.ABSENT}
    memory.environments[str(moved)].out_of_reach_since -= 8 * 24 * 3600
    assert listed() == {}


@pytest.mark.parametrize(
    ("init_result", "wait", "status", "start"),
    [(0, 60, 0, "ok: "), (VERSION_MISMATCH, 60, 1, "broken: "), (-1, 0.2, 4, "unknown: ")],
)
def test_the_health_check_judges_only_the_driver(station, init_result, wait, status, start):
    venv(station)
    station.driver.install(init_result=init_result)
    done = station.run("check", "--driver-only", "--wait", wait)
    assert (done.returncode, done.stdout.count("\n")) == (status, 1), done
    assert done.stdout.startswith(start)


@pytest.mark.parametrize("hides", [False, True])
def test_a_slurm_jobs_id_is_beside_its_gpu_and_its_user(station, started, hides):
    # Root has no alias.
    account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("nobody")
    how = {"stdin": subprocess.PIPE, "env": {"SLURM_JOB_ID": "4711"}, "user": account.pw_uid}
    with subprocess.Popen(["cat"], **how) as job:
        processes = [Process(job.pid, 1 << 30), Process(os.getpid(), 1 << 20)]
        station.driver.install(cards=[Card(processes=processes)])
        server = started(Server(station, *["--hide-users"] * hides))
        started(Agent(station, server.token()))
        (series,) = wait_until(lambda: server.series("gpufleet_gpu_slurm_job_info"))
        users = [one["username"] for one in server.series("gpufleet_gpu_user_memory_bytes")]
        (host,) = server.ask("hosts")["hosts"]
    assert (series["slurm_job"], series["username"] in users) == ("4711", True)
    assert re.fullmatch("user-[0-9a-f]{8}" if hides else account.pw_name, series["username"])
    assert [one["user"] for one in host["readings"][0]["slurm_jobs"]] == [series["username"]]
