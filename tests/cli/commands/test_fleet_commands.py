"""The text output of each command that queries the server."""

import os
import pty
import re
import subprocess

import pytest

from gpufleet_cli.render.console import Printer, status
from tests.support.lab import Lab
from tests.support.snapshots import OLD_CUDNN, TF, environment, gpu, snapshot


@pytest.fixture
def cli(bare_station, started, receiver):
    lab = started(Lab(bare_station.folder, webhook=receiver.url))
    odd = "[bold]\x1b[2J"
    lab.host(snapshot(environment(), name="ws-01", gpus=[gpu("GTX 1080 Ti", "6.1")]))
    lab.host(
        *(
            snapshot(
                environment("vision", TF, *more),
                environment(odd),
                name="ws-02",
                gpus=[gpu(), gpu(slot=2)],
            )
            for more in ([], [OLD_CUDNN])
        )
    )
    assert bare_station.run("login", input=lab.admin).returncode == 0

    def run(*arguments):
        result = bare_station.run(*arguments)
        assert not result.stderr
        assert "\x1b" not in result.stdout
        return re.sub(" +", " ", result.stdout)

    return run


def test_hosts_and_envs(cli):
    assert "broken ws-02 2 x RTX 3060 550.120 (end-of-life) 1 broken, 1 ok now" in cli("hosts")
    assert "ok ws-02 [bold]\\x1b[2J user1 tensorflow 2.18.1 2 x RTX 3060 12.5 9.3.0" in cli("envs")
    assert "pip install nvidia-cudnn-cu12==9.3.0.75" in cli("envs", "--status", "broken")


def test_alerts_and_silences(cli, receiver):
    assert "nvidia-cudnn-cu12: 9.3.0.75 -> 9.1.0.70 in /home/user1/vision" in cli("alerts")
    silence_id = (
        cli("silence", "add", "--host", "ws-02", "--for", "2h", "--reason", "being fixed")
        .splitlines()[1]
        .split()[0]
    )
    assert "being fixed" in cli("silence")
    assert " silenced ws-02 " in cli("alerts")
    cli("silence", "end", silence_id)
    assert "has ended" in cli("alerts", "accept", cli("alerts").splitlines()[1].split()[0])
    assert cli("alerts") == "No alerts.\n"
    assert cli("alerts", "test") == "webhook: sent\n"
    assert "test" in [body["kind"] for body in receiver.bodies]


def test_history_and_plan(cli):
    assert "vision tensorflow on RTX 3060: ok -> broken" in cli("history", "ws-02")
    assert "cudnn 9.3.0 9.1.0 /home/user1/vision" in cli("history", "ws-02", "--against", "ws-01")
    assert "Would break 1 environment: user1 1" in cli("plan", "--driver", "590")
    assert "Would heal 1 environment" in cli("plan", "-p", "nvidia-cudnn-cu12==9.5.1.17")
    assert "ws-01 550.120 525 to 580" in cli("plan")


def test_a_narrow_terminal_drops_columns_and_splits_no_word(cli, bare_station):
    leader, follower = pty.openpty()
    variables = bare_station.variables | {"COLUMNS": "60", "TERM": "dumb"}
    subprocess.run([bare_station.program, "envs"], env=variables, stdout=follower, check=True)
    words = os.read(leader, 1 << 16).decode().split()
    for descriptor in (leader, follower):
        os.close(descriptor)
    assert {"Environment", "tensorflow", "cudnn-too-old"} <= {*words}
    assert "cuDNN" not in words


def test_a_long_table_reads_like_a_short_one(capsys):
    rows = [[status("broken"), "研究\n", "", "a"], [status("ok"), "[red]x", "", ""]]
    printed = []
    for copies in (1, 200):
        Printer().table(["Status", "Host", "Empty", "Note"], rows * copies)
        printed.append(capsys.readouterr().out.splitlines())
    assert (printed[1][:3], len(printed[1])) == (printed[0], 401)


def test_a_plan_past_its_limit_still_counts_everything(cli):
    whole, short = (cli("plan", "--driver", "390"), cli("plan", "--driver", "390", "--limit", "1"))
    assert whole.partition("Status")[0] == short.partition("Status")[0]
    assert "more. Narrow it with --owner" in short
    assert "Narrow it" not in whole


def test_find_judges_condas_packages_too(cli, tmp_path):
    file = tmp_path / "environment.yml"
    file.write_text("dependencies:\n- cudatoolkit=11.2\n- pip:\n  - tensorflow==2.10.1\n")
    shown = cli("find", "-r", file)
    # conda's toolkit is there, and only cuDNN is not.
    assert "cudnn-missing" in shown
    assert "cuda-missing" not in shown
