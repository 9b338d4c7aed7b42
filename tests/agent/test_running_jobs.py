"""What the agent learns from running jobs, and when that stops counting."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.system import processes
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.trees import Env, distribution, tensorflow_wheel, write

BY_HAND = [{"LD_LIBRARY_PATH": "/opt/by-hand"}]


class Watched:
    def __init__(self, folder):
        env = Env.venv(folder / "env")
        env.add(tensorflow_wheel() | distribution("numpy", "1.26.4", {}))
        self.path = env.path
        (self.path / "bin/python").unlink()
        (self.path / "bin/python").symlink_to(os.path.realpath(sys.executable))
        self.scope = Scope((str(folder),), host_root=str(folder / "no-root"))
        self.memory = AgentMemory()

    def learnt(self):
        """By an agent that has just been started again."""
        scanner = Scanner(self.scope, self.memory)
        scanner.scan()
        scanner.fill(facts := Snapshot())
        sources = facts.environments[0].variable_sources
        return [dict(one.variables) for one in sources if one.kind == one.PROCESS]

    def change_scripts(self):
        write(self.path / "bin/activate", "export LD_LIBRARY_PATH=/opt/new")

    @contextmanager
    def terminal(self, is_closed=False, launcher=""):
        """Where a script runs in the background. Gives what tells that script to start a job."""
        script = f'exec 3<&0; (read go; {launcher} "$@"; true) <&3 & {"" if is_closed else "wait"}'
        job = [self.path / "bin/python", "-Sc", "import sys; print(flush=True); sys.stdin.read()"]
        with subprocess.Popen(
            ["/bin/sh", "-c", script, "sh", *job],
            env=BY_HAND[0] | {"API_KEY": "secret", "PYTHONHOME": sys.base_prefix},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        ) as shell:
            if is_closed:
                shell.wait()

            def start_job():
                shell.stdin.write(b"\n")
                assert shell.stdout.readline() == b"\n"

            yield start_job
            shell.communicate()

    @contextmanager
    def job(self, *how):
        with self.terminal(*how) as start_job:
            start_job()
            yield


@pytest.fixture
def env(open_folder):
    return Watched(open_folder)


def test_what_a_process_showed_outlasts_it_until_the_scripts_change(env):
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


@pytest.mark.parametrize("is_closed", [False, True], ids=["open", "closed, as after nohup"])
@pytest.mark.parametrize("launcher", ["", "setsid"], ids=["plainly", "in a session of its own"])
def test_after_a_change_only_a_newer_terminal_counts(env, is_closed, launcher):
    env.learnt()
    with env.terminal(is_closed, launcher) as start_job:
        env.change_scripts()
        env.learnt()
        # Linux gives the time of its boot, and so of each start, in whole seconds.
        time.sleep(1.1)
        start_job()
        assert env.learnt() == []
    with env.job(is_closed, launcher):
        assert env.learnt() == BY_HAND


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
        hints = [one.hint for one in processes.running_pythons()[0] if one.pid == job.pid]
        job.communicate(b"\n")
    assert hints == [str(tmp_path / hint)]


@pytest.mark.parametrize("prefix", ["", "/usr", "/usr/local"])
def test_a_framework_of_the_system_stands_for_the_program_that_loaded_it(prefix):
    library = f"{prefix}/lib/python3.11/site-packages/torch/lib/libc10.so"
    maps = f"00-01 r--p 0 fe:00 7 /usr/bin/python3.11\n02-03 r--p 0 fe:00 8    {library}\n"
    assert processes.hint_in_maps(maps, "/usr/bin/python3.11") == "/usr/bin/python3.11"
