"""`fix` and `fix --undo`, with real pip, uv and micromamba and small local packages."""

import ensurepip
import hashlib
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.programs import require, require_root
from tests.support.services import wait_until
from tests.support.terminal import Terminal
from tests.support.trees import (
    Env,
    cuda_files,
    cudnn_files,
    cudnn_wheel,
    distribution,
    elf,
    pack_wheel,
    write,
    write_all,
)
from tests.support.workstation import GPUFLEET, assert_one_line_error, outcome

PYTHON = "{}.{}".format(*sys.version_info)
UV = Path(sys.executable).with_name("uv")
VERSION_MISMATCH = 18
OLD, NEW = "9.1.0.70", "9.3.0.75"


@pytest.fixture
def station(station):
    """With a folder of wheels as its only index."""
    for version in (OLD, NEW):
        pack_wheel(station.folder / "wheels", cudnn_wheel(version))
    station.variables |= {
        "PATH": f"{UV.parent}:{os.environ['PATH']}",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(station.folder / "wheels"),
        "UV_CONFIG_FILE": str(write(station.folder / "uv.toml", uv_settings(station))),
    }
    return station


def uv_settings(station):
    return f'no-index = true\nfind-links = ["{station.folder}/wheels"]\n'


def call(station, *words):
    subprocess.run([*map(str, words)], env=station.variables, check=True, capture_output=True)


def pip_env(station, cudnn=OLD):
    path = station.home / "env"
    call(station, sys.executable, "-m", "venv", "--without-pip", path)
    env = Env(path, PYTHON).tensorflow().pip_cuda(cudnn=cudnn)
    unpack_pip(env.site)
    return env


def unpack_pip(site):
    """Install pip, in a tenth of ensurepip's time. Debian keeps its wheel apart."""
    folders = (Path(ensurepip.__file__).with_name("_bundled"), Path("/usr/share/python-wheels"))
    pip = next(wheel for folder in folders for wheel in folder.glob("pip-*.whl"))
    with zipfile.ZipFile(pip) as wheel:
        wheel.extractall(site)


def uv_env(station, cudnn=OLD):
    call(station, UV, "venv", "--python", sys.executable, station.home / "env")
    return Env(station.home / "env", PYTHON).tensorflow().pip_cuda(cudnn=cudnn)


def uv_project(station):
    project = station.home / "paper"
    header = f'[project]\nname = "paper"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'
    write(project / "pyproject.toml", f'{header}dependencies = ["nvidia-cudnn-cu12=={OLD}"]\n')
    call(station, UV, "sync", "--python", sys.executable, "--project", project)
    return Env(project / ".venv", PYTHON).tensorflow().pip_cuda(cudnn=OLD)


def conda_package(channel, name, version, files):
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": []}
    info = {"info/index.json": json.dumps(index), "info/files": "\n".join(files)}
    path = write(channel / f"linux-64/{name}-{version}-0.tar.bz2")
    with tarfile.open(path, "w:bz2") as archive:
        for member, content in (files | info).items():
            data = content if isinstance(content, bytes) else content.encode()
            entry = tarfile.TarInfo(member)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    return {path.name: index | {"sha256": digest, "size": path.stat().st_size}}


def conda_env(station):
    """TensorFlow 2.10 from pip, with conda's CUDA and a cuDNN that is too old."""
    channel, path = station.folder / "channels/conda-forge", station.home / "env"
    cudnns = {v: cudnn_files(v, "11.2", rpath="$ORIGIN") for v in ("8.0.5", "8.9.7")}
    contents = {
        ("python", "3.10.9"): {"bin/python": elf("python", rpath="$ORIGIN/../lib")},
        ("pip", "1"): {"bin/pip": ""},
        ("cudatoolkit", "11.2.2"): {f"lib/{n}": data for n, data in cuda_files("11.2").items()},
        **{("cudnn", v): {f"lib/{n}": data for n, data in fs.items()} for v, fs in cudnns.items()},
    }
    packages = {}
    for (name, version), files in contents.items():
        packages |= conda_package(channel, name, version, files)
    write(channel / "linux-64/repodata.json", json.dumps({"packages": packages}))
    write(channel / "noarch/repodata.json", '{"packages": {}}')
    station.variables |= {
        "MAMBA_CHANNEL_ALIAS": channel.parent.as_uri(),
        "MAMBA_ROOT_PREFIX": str(station.folder / "mamba"),
    }
    create = [require("micromamba"), "create", "-y", "-p", path, "-c", "conda-forge"]
    call(station, *create, "python", "cudatoolkit", "cudnn=8.0.5")
    write_all(path, {"bin/ptxas": "", "nvvm/libdevice/libdevice.10.bc": ""})
    return Env(path, "3.10").tensorflow("2.10.1", "11.2", "8.1.0", reaches=())


def contents(folder):
    """Return every file's bytes and mode, every link's target, and every folder."""
    return {
        str(path): os.readlink(path)
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts and path.name != ".lock"
    }


def fix(station, env, *flags, **variables):
    done = station.run("fix", env.path, "--json", *flags, **variables)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize(
    ("make", "program"),
    [
        (pip_env, "pip install"),
        (uv_env, "uv pip"),
        (uv_project, "uv add"),
        (conda_env, "micromamba"),
    ],
)
def test_one_fix_mends_it_and_undo_brings_back_every_file(station, make, program):
    env = make(station)
    root = env.path.parent if make is uv_project else env.path
    before, broken = contents(root), outcome(station.verdict(env.path))
    assert broken.startswith("broken")
    job = ("run", "--", env.path / "bin/python", "-c", "import tensorflow; print('started')")
    assert f"gpufleet fix {env.path}" in station.run(*job).stderr

    status, report = fix(station, env, "--yes")
    assert (status, report["outcome"], report["error"]) == (0, "changed", None)
    assert program in report["commands"][0]
    assert outcome(station.verdict(env.path)) == "ok"
    assert "cudnn" in report["added"][0]
    # This conda environment's Python is no program.
    assert make is conda_env or station.run(*job).stdout == "started\n"
    if make is uv_project:
        assert "cu12>=9.3,<10" in (root / "pyproject.toml").read_text()
        assert NEW in (root / "uv.lock").read_text()

    # Going back needs no index.
    for wheel in (station.folder / "wheels").iterdir():
        wheel.unlink()
    status, report = fix(station, env, "--undo", "--yes")
    assert (status, report["outcome"], outcome(report["verdicts"][0])) == (0, "undone", broken)
    assert contents(root) == before
    assert_one_line_error(station.run("fix", env.path, "--undo"), 2, "nothing to undo")


def test_links_are_made_with_no_shell_and_taken_back(station):
    path = station.home / "a $(touch x) `b` [c]"
    env = Env.venv(path).tensorflow(reaches=()).pip_cuda()
    before = contents(path)
    status, report = fix(station, env, "--yes")
    assert (status, [step["action"] for step in report["steps"]]) == (0, ["link"])
    assert (env.site / "tensorflow/libcudnn.so.9").is_symlink()
    assert "as it was before" in station.run("fix", path, "--undo", "--yes").stdout
    assert contents(path) == before


def test_with_no_terminal_it_shows_the_steps_and_changes_nothing(station):
    env = uv_env(station)
    before = contents(env.path)
    done = station.run("fix", env.path, input="y\n")
    assert done.returncode == 1
    assert "nvidia-cudnn-cu12>=9.3,<10" in done.stdout
    assert "add --yes" in done.stdout
    assert contents(env.path) == before


@pytest.mark.parametrize(("answer", "status"), [("\n", "broken"), ("y\n", "ok")])
def test_on_a_terminal_it_asks(station, answer, status):
    env = uv_env(station)
    with closing(Terminal([GPUFLEET, "fix", str(env.path)], station.variables)) as terminal:
        wait_until(lambda: "Go ahead?" in terminal.shown())
        terminal.type(answer)
        terminal.shown_at_the_end()
    assert station.verdict(env.path)["status"] == status


@pytest.mark.parametrize("make", [uv_env, uv_project])
def test_what_does_not_resolve_changes_nothing(station, make):
    env = make(station)
    next((station.folder / "wheels").glob(f"*{NEW}*")).unlink()
    root = env.path.parent if make is uv_project else env.path
    before = contents(root)
    done = station.run("fix", env.path, "--yes")
    assert done.returncode == 1
    for words in ("could not resolve", "No solution found", "Nothing was changed"):
        assert words in done.stdout
    assert contents(root) == before


def stalling_uv(station, env, ending):
    """Put a uv on PATH that resolves, deletes a package, and then ends in the given way."""
    script = f"""#!/bin/sh
case "$*" in *--dry-run*) exit 0;; esac
rm -r '{env.site}'/nvidia_cudnn* '{env.site}/nvidia/cudnn'
touch '{station.folder}/stalled'
{ending}
"""
    write(station.folder / "bin/uv", script).chmod(0o755)
    station.variables["PATH"] = f"{station.folder}/bin:{station.variables['PATH']}"


def test_a_failed_step_says_what_is_left_and_how_to_go_back(station):
    env = uv_env(station)
    before = contents(env.path)
    stalling_uv(station, env, "exit 3")
    done = station.run("fix", env.path, "--yes")
    assert done.returncode == 1
    for words in ("Step 1 of 1 failed", "cudnn-missing", f"cudnn-cu12 {OLD}", "fix --undo"):
        assert words in done.stdout
    assert fix(station, env, "--undo", "--yes")[0] == 0
    assert contents(env.path) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_fix_can_be_undone(station, number):
    env = uv_env(station)
    before = contents(env.path)
    stalling_uv(station, env, "exec sleep 100")
    words = [GPUFLEET, "fix", env.path, "--yes"]
    with subprocess.Popen(
        words,
        env=station.variables,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until((station.folder / "stalled").exists)
        if number == signal.SIGINT:
            assert_one_line_error(station.run("fix", env.path, "--undo", "-y"), 2, "Another")
        (os.killpg if number == signal.SIGKILL else os.kill)(process.pid, number)
        said = process.communicate()[0]
    if number != signal.SIGKILL:
        assert process.returncode == 130
        assert "0 of 1 steps were done" in said
        assert "fix --undo" in said
    assert fix(station, env, "--undo", "--yes")[0] == 0
    assert contents(env.path) == before


def test_undo_keeps_later_additions_and_refuses_to_lose_later_changes(station):
    env = uv_env(station)
    fix(station, env, "--yes")
    env.add(distribution("tqdm", "4.0", {"tqdm/__init__.py": ""}))
    write(env.site / "nvidia/cudnn/lib/libcudnn.so.9", elf("libcudnn.so.9", code="int mine;"))
    done = station.run("fix", env.path, "--undo", "--yes")
    assert_one_line_error(done, 2, "libcudnn.so.9 has changed since", "--force")
    assert fix(station, env, "--undo", "--force")[1]["outcome"] == "not-agreed"
    status, report = fix(station, env, "--undo", "--yes", "--force")
    assert (status, outcome(report["verdicts"][0])) == (0, "broken cudnn-too-old")
    assert (env.site / "tqdm/__init__.py").exists()


def test_it_refuses_an_environment_with_a_running_job(station):
    env = uv_env(station)
    job = [env.path / "bin/python", "-c", "print(flush=True); input()"]
    with subprocess.Popen(job, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        done = station.run("fix", env.path, "--yes")
        process.communicate(b"\n")
    assert_one_line_error(done, 2, "A job is running", str(process.pid))


def test_even_root_is_refused_another_users_environment(station):
    require_root()
    env = uv_env(station)
    os.chown(env.path, 65534, 65534)
    for flags in ([], ["--undo"]):
        assert_one_line_error(station.run("fix", env.path, "--yes", *flags), 2, "only its owner")


def test_what_needs_root_is_printed_for_the_admin(station):
    env = uv_env(station, cudnn=NEW)
    assert fix(station, env, "--yes")[1]["outcome"] == "nothing-to-do"
    assert "Nothing needs fixing" in station.run("fix", env.path).stdout
    station.add_pci_card(bound_to="nvidia")
    station.load_module("550.120")
    station.install_driver("580.65", init_result=VERSION_MISMATCH)
    status, report = fix(station, env, "--yes")
    assert (status, report["outcome"], report["for_admin"]) == (1, "no-fix", ["sudo reboot"])


def test_a_folder_must_hold_exactly_one_environment(station):
    assert_one_line_error(station.run("fix", station.home), 2, "holds no environment")
    file = write(station.home / "requirements.txt", "torch")
    assert_one_line_error(station.run("fix", station.home), 2, "judges the project")
    assert_one_line_error(station.run("fix", file), 2, "gpufleet check -r")
    for name in "ab":
        Env.venv(station.home / name).tensorflow()
    assert_one_line_error(station.run("fix", station.home), 2, "holds 2 environments")
