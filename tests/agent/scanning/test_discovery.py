import json
import os
import shutil
import subprocess

import pytest

from gpufleet_agent.locators import walk
from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_proto.facts_pb2 import Probe, Snapshot
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.programs import require_root
from tests.support.trees import (
    Env,
    elf,
    working_env,
    write,
    write_all,
)
from tests.support.workstation import outcome

# A uid with no account, so the owner is shown by number.
STRANGER = 54321


def with_torch(env):
    return env.torch(cuda=None)


def discovered(station, *paths, flags=()):
    """Return the environments that `check` finds, ignoring any outside the test's folder."""
    others = [
        f"--exclude=/{name}"
        for name in os.listdir("/")
        if not station.folder.is_relative_to(f"/{name}")
    ]
    verdicts = station.json("check", *paths, *flags, *([] if paths else others))["verdicts"]
    prefix = f"{station.folder}/"
    return sorted(
        verdict["environment"].removeprefix(prefix)
        for verdict in verdicts
        if (verdict["environment"] or "").startswith(prefix)
    )


def scanned(folder, memory):
    scanner = Scanner(Scope((str(folder),), host_root=str(folder / "no-root")), memory)
    scanner.scan()
    scanner.fill(facts := Snapshot())
    return {os.path.basename(env.path): env for env in facts.environments}


def chown(folder, uid=STRANGER):
    subprocess.run(["chown", "-hR", f"{uid}:{uid}", folder], check=True)


def test_every_kind_is_found_with_no_configuration(bare_station):
    home, elsewhere = bare_station.home, bare_station.folder
    venvs = [
        "home/a project/.venv",
        "home/.hidden/深度/anything",
        "home/.virtualenvs/wrapper",
        "home/.cache/pypoetry/virtualenvs/poetry-py3.11",
        "home/.local/share/virtualenvs/pipenv-x1",
        "home/.local/share/uv/tools/tool",
        "home/.pyenv/versions/3.11.7/envs/named",
        "kernels/far",
    ]
    condas = [
        "home/miniconda3",
        "home/miniconda3/envs/dl",
        "home/work/.pixi/envs/default",
        "listed/one",
        "envs-dir/two",
    ]
    for path in venvs:
        with_torch(Env.venv(elsewhere / path))
    for path in condas:
        with_torch(Env.conda(elsewhere / path))
    write(home / ".pyenv/versions/3.11.7/bin/python", elf("python"))
    with_torch(Env(home / ".pyenv/versions/3.11.7"))
    with_torch(Env(home / ".local", "3.9"))
    write(home / "old/bin/python", elf("python"))
    write(home / "old/lib/python2.7/orig-prefix.txt", "/nonexistent")
    with_torch(Env(home / "old", "2.7"))
    write(home / ".conda/environments.txt", f"{elsewhere}/listed/one\r\n{elsewhere}/deleted\r\n")
    write(
        home / ".condarc",
        f"channels:\n  - conda-forge\nenvs_dirs:\n  # shared\n  - {elsewhere}/envs-dir\n",
    )
    write(
        home / ".local/share/jupyter/kernels/k/kernel.json",
        json.dumps({"argv": [f"{elsewhere}/kernels/far/bin/python"]}),
    )
    others = ["home/.pyenv/versions/3.11.7", "home/.local/lib/python3.9/site-packages", "home/old"]
    assert discovered(bare_station) == sorted([*venvs, *condas, *others])


def test_an_environment_with_two_paths_counts_once_and_a_link_loop_ends(bare_station):
    env = with_torch(Env.conda(bare_station.home / "real", "3.10"))
    (bare_station.home / "alias").symlink_to(env.path)
    (bare_station.home / "loop").symlink_to(bare_station.home)
    (env.path / "lib64").symlink_to("lib")
    (env.path / "lib/python3.1").symlink_to("python3.10")
    assert discovered(bare_station, bare_station.home, bare_station.home / "alias") == ["home/real"]
    assert discovered(bare_station, env.path / "bin/python") == ["home/real"]


def test_caches_and_environments_without_a_framework_are_ignored(bare_station):
    home = bare_station.home
    unpacked = Env.conda(home / "miniconda3").path / "pkgs/python-3.10.9-h0_0"
    write_all(unpacked, {"bin/python": elf("python"), "info/index.json": "{}"})
    with_torch(Env(unpacked, "3.10"))
    write(home / ".cache/uv/CACHEDIR.TAG")
    with_torch(Env.venv(home / ".cache/uv/archive-v0/abc"))
    write(with_torch(Env.venv(home / "made-by-uv")).path / "CACHEDIR.TAG")
    Env.venv(home / "half-removed").add(
        {"~ensorflow/__init__.py": "", "~ensorflow-2.1.dist-info/METADATA": ""}
    )
    assert discovered(bare_station, home) == ["home/made-by-uv"]


def test_exclusions_take_names_paths_and_patterns(bare_station):
    for name in ("keep", "by-name/env", "by-path/env", "by-pattern-1/env"):
        with_torch(Env.venv(bare_station.home / name))
    flags = [
        "--exclude=by-name",
        f"--exclude={bare_station.home}/by-path",
        "--exclude=by-pattern-*",
    ]
    assert discovered(bare_station, bare_station.home, flags=flags) == ["home/keep"]


def test_a_data_set_is_reported_as_not_scanned_but_its_venv_is_found(bare_station):
    data = bare_station.home / "data"
    for number in range(walk.MAX_SUBFOLDERS + 1):
        (data / str(number)).mkdir(parents=True)
    with_torch(Env.venv(data / ".venv"))
    report = bare_station.json("check", bare_station.home)
    assert [verdict["environment"] for verdict in report["verdicts"]] == [f"{data}/.venv"]
    assert {os.path.basename(gap["path"]) for gap in report["not_scanned"]} == {"data"}


def test_a_walk_that_runs_out_of_budget_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(walk, "MAX_FOLDERS", 3)
    (tmp_path / "a/b/c/d").mkdir(parents=True)
    search = walk.Walk([str(tmp_path)])
    search.run()
    assert [gap.reason for gap in search.gaps] == ["too large to search below depth 2"]


def test_a_venv_that_includes_its_bases_packages_has_the_bases_framework(station):
    base = Env.conda(station.home / "base", "3.11").tensorflow().pip_cuda()
    venv = Env.venv(station.home / "thin", system_site_packages_of=base)
    assert outcome(station.verdict(venv.path)) == "ok"


def test_pth_files_add_folders_and_their_code_is_never_run(station):
    marker = station.folder / "ran"
    other = working_env(station.folder / "elsewhere")
    env = Env.venv(station.home / "env").add(
        {"extra.pth": f"import os; open('{marker}', 'w')\n{other.site}\n"}
    )
    write(
        other.site / "tensorflow/python/platform/build_info.py",
        f"open('{marker}', 'w')\nis_cuda_build = True\n",
    )
    assert station.verdict(env.path)["framework"] == "tensorflow"
    assert not marker.exists()


@pytest.mark.parametrize("damage", ["fifo", "huge", "loop", "truncated"])
def test_a_hostile_file_costs_at_most_its_own_verdict(station, damage):
    bad, good = working_env(station.home / "bad"), working_env(station.home / "good")
    info = bad.site / "tensorflow/python/platform/build_info.py"
    if damage == "truncated":
        library = bad.site / "nvidia/cublas/lib/libcublas.so.12"
        write(library, library.read_bytes()[:200])
    elif damage == "huge":
        os.truncate(info, 10 << 30)
    else:
        info.unlink()
        os.mkfifo(info) if damage == "fifo" else info.symlink_to(info)
    statuses = {verdict["environment"]: verdict["status"] for verdict in station.verdicts()}
    expected = "broken" if damage == "truncated" else "unknown"
    assert statuses == {str(bad.path): expected, str(good.path): "ok"}


def test_an_environment_is_read_with_its_owners_rights_and_no_more(station):
    require_root()
    env = working_env(station.home / "env")
    secret = write(station.folder / "secret", "is_cuda_build = False\n")
    secret.chmod(0o600)
    chown(env.path)
    verdict = station.verdict()
    assert (verdict["owner"], verdict["status"]) == (str(STRANGER), "ok")
    info = env.site / "tensorflow/python/platform/build_info.py"
    info.unlink()
    info.symlink_to(secret)
    verdict = station.verdict()
    assert verdict["status"] == "unknown"
    assert "Permission denied" in verdict["findings"][0]["evidence"][0]


def test_an_environment_out_of_reach_is_unreadable_and_a_deleted_one_is_gone(open_folder):
    home, memory = open_folder / "home", AgentMemory()
    for name in ("kept", "deleted"):
        with_torch(Env.venv(home / name))
    assert scanned(home, memory).keys() == {"kept", "deleted"}
    shutil.rmtree(home / "deleted")
    assert scanned(home, memory).keys() == {"kept"}
    home.rename(open_folder / "away")
    (kept,) = scanned(home, memory).values()
    assert (kept.probe.state, kept.sites[0].builds[0].framework) == (Probe.UNREADABLE, "torch")
    (open_folder / "away").rename(home)
    assert scanned(home, memory)["kept"].probe.state == Probe.READ


def test_an_unmounted_file_system_is_out_of_reach(open_folder):
    require_root()
    mount_point, memory = open_folder / "home/data", AgentMemory()
    mount_point.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "none", mount_point], check=True)
    try:
        with_torch(Env.venv(mount_point / "env"))
        assert scanned(open_folder / "home", memory)["env"].probe.state == Probe.READ
    finally:
        subprocess.run(["umount", mount_point], check=True)
    assert (
        scanned(open_folder / "home", memory)["env"].probe.detail == f"{mount_point} is not mounted"
    )


def test_a_site_folder_stands_for_its_environment(bare_station):
    env = with_torch(Env.conda(bare_station.home / "env"))
    assert discovered(bare_station, env.site, env.path) == ["home/env"]


def test_many_job_logs_do_not_make_a_project_a_data_set(bare_station):
    write_all(bare_station.home, {f"slurm-{number}.out": "" for number in range(1200)})
    with_torch(Env.venv(bare_station.home / "env-torch"))
    assert discovered(bare_station, bare_station.home) == ["home/env-torch"]
