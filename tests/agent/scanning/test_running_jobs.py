"""What the agent learns from running jobs, and when that stops counting."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from gpufleet._internal.local_scan import read_agent_snapshot
from gpufleet_agent.daemon.state import State, read_memory
from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.system import processes
from gpufleet_agent.system.processes.hints import hint_in_maps
from gpufleet_compat.diff.changes import changes
from gpufleet_compat.diff.snapshots import JudgedSnapshot
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.model.launches import only_jobs_expired
from gpufleet_proto.digest import snapshot_digest
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.snapshots import snapshot
from tests.support.trees import (
    Env,
    cudnn_files,
    distribution,
    tensorflow_wheel,
    toolkit,
    write,
    write_all,
)

BY_HAND = [{"LD_LIBRARY_PATH": "/opt/by-hand"}]
# Its jobs run on the Python of the tests.
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
DAY, NOON = 24 * 3600, 1_772_452_800


class Watched:
    def __init__(self, folder):
        env = Env.venv(folder / "env", PYTHON)
        env.add(tensorflow_wheel() | distribution("numpy", "1.26.4", {}))
        self.path = env.path
        (self.path / "bin/python").unlink()
        (self.path / "bin/python").symlink_to(os.path.realpath(sys.executable))
        self.scope = Scope((str(folder),), host_root=str(folder / "no-root"))
        self.memory = AgentMemory()

    def learnt(self):
        """Restart the scanner, and return the variables of the jobs that it reports."""
        scanner = Scanner(self.scope, self.memory)
        scanner.scan()
        scanner.fill(facts := Snapshot())
        sources = facts.environments[0].variable_sources
        return [dict(source.variables) for source in sources if source.kind == source.PROCESS]

    def change_scripts(self, script="export LD_LIBRARY_PATH=/opt/new"):
        write(self.path / "bin/activate", script)

    @contextmanager
    def job(self, variables=BY_HAND[0]):
        with subprocess.Popen(
            [self.path / "bin/python", "-Sc", "import sys; print(flush=True); sys.stdin.read()"],
            env=variables | {"API_KEY": "secret", "PYTHONHOME": sys.base_prefix},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as job:
            assert job.stdout.readline() == b"\n"
            yield
            job.communicate()


@pytest.fixture
def days(monkeypatch):
    """A function that advances the agent's clock by days, from noon on 2 March 2026."""
    clock = SimpleNamespace(now=NOON, time=lambda: clock.now)
    for module in ("past_jobs", "scanner"):
        monkeypatch.setattr(f"gpufleet_agent.scanning.{module}.time", clock)
    return lambda count: setattr(clock, "now", clock.now + count * DAY)


@pytest.fixture
def env(open_folder):
    return Watched(open_folder)


def test_a_jobs_variables_are_kept_after_it_ends_until_the_scripts_change(env):
    with env.job():
        assert env.learnt() == BY_HAND
    assert env.learnt() == BY_HAND
    assert env.memory.environments[str(env.path)].last_running
    env.change_scripts()
    assert env.learnt() == []


def test_a_job_seen_just_before_the_scripts_change_does_not_hide_the_change(env):
    scanner = Scanner(env.scope, env.memory)
    scanner.scan()
    with env.job():
        scanner.note_running()
    assert env.memory.environments[str(env.path)].processes
    env.change_scripts()
    assert env.learnt() == []


def test_a_job_that_outlasts_the_change_is_not_learnt_again(env):
    with env.job():
        assert env.learnt() == BY_HAND
        env.change_scripts()
        assert [env.learnt(), env.learnt()] == [[], []]


@pytest.mark.parametrize(
    ("before", "after", "old_terminal", "new_terminal"),
    [
        ("/good", "/other", "/mine:/good", "/mine:/other"),
        ("/a:/good", "/a", "/a:/good", "/mine:/a"),
        ("/good", "/bad:/good", "/good", "/mine:/bad:/good"),
        ("/good:/bad", "/bad:/good", "/good:/bad", "/bad:/good:/mine"),
    ],
)
def test_after_a_change_only_a_job_that_shows_it_counts(
    env, before, after, old_terminal, new_terminal
):
    # A later change to something else must not let the old terminal back in.
    for script in (before, after, f"{after} CUDA_HOME=/cuda", after):
        env.change_scripts(f"export LD_LIBRARY_PATH={script}")
        env.learnt()
    with env.job({"LD_LIBRARY_PATH": old_terminal}):
        assert env.learnt() == []
    with env.job({"LD_LIBRARY_PATH": new_terminal}):
        assert env.learnt() == [{"LD_LIBRARY_PATH": new_terminal}]


def test_a_job_does_not_hide_a_change_to_another_variable(env):
    with env.job():
        assert env.learnt() == BY_HAND
        env.change_scripts("export CUDA_VISIBLE_DEVICES=-1")
        assert [env.learnt(), env.learnt()] == [[], []]


def test_another_module_is_a_change_and_a_line_that_moved_is_none(env):
    env.change_scripts("module load cuda/12.4")
    with env.job():
        env.learnt()
    env.change_scripts("# A comment.\nmodule load cuda/12.4")
    assert env.learnt() == BY_HAND
    env.change_scripts("module load cuda/11.8")
    assert env.learnt() == []


def test_a_job_counts_for_fourteen_days_after_it_was_last_seen(env, days):
    for _ in range(2):
        with env.job():
            env.learnt()
        days(14)
        assert env.learnt() == BY_HAND
    days(1)
    assert env.learnt() == []


def test_a_running_agent_sends_a_date_once_a_day_and_drops_a_job_that_is_too_old(env, days):
    def facts():
        scanner.note_running()
        scanner.read(set(scanner.wanted))
        scanner.fill(snapshot := Snapshot())
        return snapshot

    scanner = Scanner(env.scope, env.memory)
    with env.job():
        scanner.scan()
        seen = []
        for _ in range(12):
            seen.append(facts())
            days(0.25)
    assert len(set(map(snapshot_digest, seen))) == 3
    assert changes(JudgedSnapshot(seen[0]), JudgedSnapshot(seen[-1])) == []
    days(15)
    before, after = seen[-1].environments[0], facts().environments[0]
    assert only_jobs_expired(before, after)
    assert not only_jobs_expired(seen[0].environments[0], before)


def test_an_undated_job_from_a_release_is_kept_and_expires(env, days):
    job = {"kind": "PROCESS", "origin": "a running process", "variables": BY_HAND[0]}
    known = {"uid": os.getuid(), "owner": "user1", "kind": "venv", "processes": [job]}
    known |= {"last_running": str(NOON - 10 * DAY), "scripts_digest": "yuZpQdnvvUBOTYh1jqZ2cA=="}
    write(env.path.parent / "memory.json", json.dumps({"environments": {str(env.path): known}}))
    env.memory = read_memory(env.path.parent)
    assert env.learnt() == BY_HAND
    days(5)
    assert env.learnt() == []


@pytest.mark.parametrize(("script", "alone"), [("", "not"), ("module load cuda", "perhaps not")])
def test_a_verdict_that_rests_on_a_job_gives_its_date_and_needs_no_lock(env, days, script, alone):
    cuda = toolkit(env.path.parent / "cuda", "12.5")
    write_all(cuda / "lib64", cudnn_files("9.3.0"))
    Env(env.path, PYTHON).numpy().protobuf("5.29.5")
    env.change_scripts(script)
    with closing(State(env.path.parent / "state")) as state:
        env.memory = state.memory
        with env.job(
            {"LD_LIBRARY_PATH": f"{cuda}/lib64", "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={cuda}"}
        ):
            env.learnt()
        state.save_memory()
        saved = (state.folder / "memory.json").read_bytes()
        facts = read_agent_snapshot(env.scope, state.folder)
    (verdict,) = judge(snapshot(*facts.environments))
    assert verdict.status == "ok", verdict
    assert f"as a job seen on 2026-03-02 was started, but {alone} by" in verdict.findings[0].summary
    assert (state.folder / "memory.json").read_bytes() == saved


@pytest.mark.parametrize(
    ("library", "hint"),
    [
        ("my env/lib/python3.11/site-packages/torch/lib/libc10.so", "my env"),
        ("lib/env/lib64/python3.9/site-packages/tensorflow_core/x.so", "lib/env"),
        (".local/lib/python3.12/site-packages/jaxlib/x.so", ".local/lib/python3.12/site-packages"),
    ],
)
def test_a_job_with_a_bare_command_is_known_by_the_framework_it_has_loaded(tmp_path, library, hint):
    maps = "import mmap, sys; f = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 0); input(1)"
    with subprocess.Popen(
        ["python", "-Sc", maps, write(tmp_path / library, "code")],
        executable=os.path.realpath(sys.executable),
        env={"PYTHONHOME": sys.base_prefix},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as job:
        job.stdout.read(1)
        hints = [process.hint for process in processes.running_pythons() if process.pid == job.pid]
        job.communicate(b"\n")
    assert hints == [str(tmp_path / hint)]


@pytest.mark.parametrize("prefix", ["", "/usr", "/usr/local"])
def test_a_framework_of_the_system_stands_for_the_program_that_loaded_it(prefix):
    library = f"{prefix}/lib/python3.11/site-packages/torch/lib/libc10.so"
    maps = f"00-01 r--p 0 fe:00 7 /usr/bin/python3.11\n02-03 r--p 0 fe:00 8    {library}\n"
    assert hint_in_maps(maps, "/usr/bin/python3.11") == "/usr/bin/python3.11"
