import shutil
import subprocess
import sys
import time

import psutil
import pytest

from gpufleet_agent.daemon import debounce
from gpufleet_agent.daemon.installers import Installer, running_installers
from gpufleet_agent.environments.installer_logs import apt_transactions, conda_transaction
from gpufleet_agent.system import files
from tests.support.trees import write


class Scene:
    """Two environments of one owner, each with one watched file, and a fake clock."""

    def __init__(self, folder):
        self.now, self.installers = 0.0, []
        self.paths = [str(folder / name) for name in ("one", "two")]
        self.fingerprints = {path: {path: files.fingerprint_of(path)} for path in self.paths}
        self.debouncer = debounce.Debouncer(lambda: self.installers, lambda: self.now)

    def change(self, index):
        with open(self.paths[index], "a") as file:
            file.write("x")

    def after(self, seconds):
        self.now += seconds
        ready = self.debouncer.settled(self.fingerprints, dict.fromkeys(self.paths, 1000), [])
        self.fingerprints |= {path: {path: files.fingerprint_of(path)} for path in ready}
        return sorted(self.paths.index(path) for path in ready)


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def test_a_change_is_read_once_it_has_been_quiet(scene):
    assert scene.after(2) == []
    scene.change(0)
    assert [scene.after(2) for _ in range(4)] == [[], [], [0], []]


def test_the_parts_of_one_change_are_read_together(scene):
    scene.change(0)
    scene.after(2)
    scene.change(1)
    assert [scene.after(2) for _ in range(3)] == [[], [], [0, 1]]


def test_an_installer_holds_its_own_environment_and_no_other(scene):
    scene.installers = [Installer(1000, target=f"{scene.paths[0]}/bin/python")]
    scene.change(0)
    scene.change(1)
    assert [scene.after(200) for _ in range(4)] == [[], [1], [], []]
    scene.installers = []
    assert [scene.after(2) for _ in range(2)] == [[], [0]]


def test_another_users_installer_holds_nothing_and_apt_holds_everything():
    assert not Installer(1001).may_change("/home/user/env", 1000)
    assert not Installer(0).may_change(None, 0)
    assert all(
        Installer(0, is_system_wide=True).may_change(path, 1000)
        for path in (None, "/home/user/env")
    )


def test_a_file_that_never_stops_changing_is_still_read(scene):
    def change_and_poll():
        scene.change(0)
        return scene.after(2)

    assert [0] in [change_and_poll() for _ in range(12)]


@pytest.mark.parametrize(
    ("words", "target"),
    [
        (["/env/bin/python", "pip", "install", "x"], "/env/bin/python"),
        (["/usr/bin/python3", "conda", "install", "-p", "/other", "x"], "/other"),
        (["/usr/bin/python3", "conda", "env", "update"], None),
        (["/env/bin/python", "pip", "list"], "none"),
        (["/usr/bin/python3", "conda", "run", "install"], "none"),
        (["/env/bin/python", "train", "pip", "install"], "none"),
    ],
)
def test_installers_are_recognised_by_their_command_lines(tmp_path, monkeypatch, words, target):
    write(tmp_path / words[1], "print(flush=True); input()")
    variables = {"PYTHONHOME": sys.base_prefix}
    with subprocess.Popen(
        words,
        executable=sys.executable,
        cwd=tmp_path,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        process.stdout.readline()
        monkeypatch.setattr(psutil, "process_iter", lambda: [psutil.Process(process.pid)])
        assert [installer.target for installer in running_installers()] == (
            [] if target == "none" else [target]
        )
        process.communicate(b"\n")


def test_apts_log_gives_the_runs_that_touched_the_driver_without_their_secrets(tmp_path):
    def entry(date, command, packages):
        return (
            f"Start-Date: {date}\nCommandline: {command}\nRequested-By: admin (1000)\nUpgrade: "
            f"{packages}\nEnd-Date: {date}\n\n"
        )

    write(
        tmp_path / "var/log/apt/history.log",
        entry("2026-01-01  10:00:00", "apt upgrade", "libnvidia-compute-550:amd64 (1, 2)")
        + entry("2026-03-01  10:00:00", "apt install vim", "vim:amd64 (1, 2)")
        + entry(
            "2026-03-01  11:00:00",
            "/usr/bin/apt -o Acquire::http::Proxy=http://u:secret@p upgrade",
            "libcuda1:amd64 (1, 2)",
        ),
    )
    (transaction,) = apt_transactions(
        str(tmp_path), int(time.mktime((2026, 2, 1, 0, 0, 0, 0, 0, -1)))
    )
    assert (transaction.command, transaction.user) == ("apt -o ... upgrade", "admin")


def test_condas_history_gives_its_last_run_without_a_channels_token(tmp_path):
    history = (
        "# cmd: /opt/conda/bin/conda create -n dl\n# cmd: "
        "/opt/conda/bin/conda install -c https://host/t/secret/x cudnn=8.0\n"
    )
    write(tmp_path / "conda-meta/history", history)
    assert conda_transaction(str(tmp_path)).command == "conda install -c ... cudnn=8.0"
    shutil.rmtree(tmp_path / "conda-meta")
    assert conda_transaction(str(tmp_path)) is None


def test_apt_does_not_hold_a_change_inside_an_environment(scene):
    scene.installers = [Installer(0, is_system_wide=True)]
    scene.fingerprints[scene.paths[1]] = dict(scene.fingerprints[scene.paths[0]])
    scene.change(0)
    assert [scene.after(2) for _ in range(5)] == [[], [], [0], [], []]
