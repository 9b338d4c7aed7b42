import json
import os
import shutil
import subprocess
import sys
import winreg
from contextlib import closing
from pathlib import Path

import pytest
import win32con
import win32file

from gpufleet._internal.local_scan import read_this_machine
from gpufleet_agent.daemon.installers import running_installers
from gpufleet_agent.libraries.system import read_system
from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.system import files, paths
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Probe, Site, VariableSource
from gpufleet_proto.scan_pb2 import AgentMemory
from gpufleet_proto.variables import UNKNOWABLE
from tests.agent.windows.profiles import (
    MACHINE,
    Profile,
    conda,
    environments,
    paths_by_origin,
    python,
    scanner_of,
    set_value,
    venv,
    with_torch,
    write,
)

STORE = "PythonSoftwareFoundation.Python.3.12_qbz5n2kfra8p0"
USERS = "the user's variables"


@pytest.fixture
def profile():
    with closing(Profile("Üser 深度")) as made:
        yield made


@pytest.fixture
def machine_path():
    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, MACHINE) as key:
        before, _ = winreg.QueryValueEx(key, "PATH")
    yield lambda value: set_value(winreg.HKEY_LOCAL_MACHINE, MACHINE, "Path", value)
    set_value(winreg.HKEY_LOCAL_MACHINE, MACHINE, "Path", before)


def is_outdated(scanner, path):
    return any(
        files.fingerprint_of(read_path) != fingerprint
        for read_path, fingerprint in scanner.fingerprints[str(path)].items()
    )


def test_every_kind_is_found_in_the_profile_of_a_user_who_is_logged_off(profile, tmp_path):
    home, local = profile.home, profile.home / "AppData/Local"
    # No walk goes in there, so only a list can lead to these.
    far = home / "node_modules"
    org = python(local / "Programs/Python/Python311")
    kinds = {
        conda(home / "Anaconda3"): ("conda", "3.6.13"),
        conda(home / "Anaconda3/envs/dl"): ("conda", "3.6.13"),
        conda(far / "listed"): ("conda", "3.6.13"),
        conda(far / "envs-dir/one"): ("conda", "3.6.13"),
        org: ("python", "3.11"),
        python(far / "registered"): ("python", "3.11"),
        python(home / "AppData/Roaming/uv/python/cpython-3.11.9-windows"): ("python", "3.11"),
        venv(home / "a project/.venv", org, "uv = 0.9\nversion_info = 3.11.9"): ("venv", "3.11.9"),
        venv(far / "kernel"): ("venv", "3.11.9"),
        venv(home.joinpath(*["long name " * 6 + "x"] * 5)): ("venv", "3.11.9"),
        with_torch(home / "AppData/Roaming/Python/Python311/site-packages"): ("user-site", "3.11"),
        with_torch(local / f"Packages/{STORE}/LocalCache/local-packages/Python312/site-packages"): (
            "user-site",
            "3.12",
        ),
    }
    write(python(home / "Anaconda3/pkgs/python-3.11.9-h0") / "info/index.json")
    write(home / ".conda/environments.txt", f"{str(far).upper()}\\listed\r\nE:\\gone\r\n")
    write(home / ".condarc", "envs_dirs:\r\n  - %USERPROFILE%\\node_modules\\envs-dir\r\n")
    kernel = {"argv": [str(far / "kernel/Scripts/python.exe")]}
    write(home / "AppData/Roaming/jupyter/kernels/k/kernel.json", json.dumps(kernel))
    registered = {"3.11": {"InstallPath": {"": f"{far}\\registered\\"}}}
    profile.save_hive({"Software": {"Python": {"PythonCore": registered}}})

    scanned = environments(scanner_of())
    by_path = {path: env for path, env in scanned.items() if home in path.parents}
    assert {path: (env.kind, env.python_version) for path, env in by_path.items()} == kinds
    assert sorted(env.path for env in by_path.values()) == sorted(map(str, kinds))
    assert {(env.owner, env.probe.state) for env in by_path.values()} == {(home.name, Probe.READ)}
    assert by_path[home / "a project/.venv"].interpreter.real_path == str(org / "python.exe")
    assert [site.role for site in by_path[org].sites] == [Site.OWN, Site.USER]


def test_path_is_the_machines_then_the_users_then_activations(profile, machine_path):
    env = conda(profile.home / "env")
    machine_path(r"%SystemRoot%\system32;")
    own = {"Path": r"%CUDA_PATH%\bin", "Cuda_Path": r"%USERPROFILE%\cuda", "API_KEY": "secret"}
    profile.save_hive({"Environment": own})
    script = env / "etc/conda/activate.d/cudnn.bat"
    write(script, '@set "PATH=%CONDA_PREFIX%\\cudnn;%PATH%"\r\n')
    (environment,) = environments(scanner_of(env)).values()
    machine = rf"{os.environ['SYSTEMROOT']}\system32;"
    login = rf"{machine}{profile.home}\cuda\bin"
    parts = ("Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
    active = ";".join([str(env), *(str(env / part) for part in parts), login])
    assert paths_by_origin(environment) == {
        "the machine's variables": machine,
        USERS: login,
        "activation": active,
        str(script): rf"{env}\cudnn;{active}",
    }
    assert "secret" not in str(environment)


def test_a_users_hive_is_neither_changed_nor_left_open(profile):
    file = profile.home / "NTUSER.DAT"
    profile.save_hive({"Environment": {"Path": r"C:\first"}})
    env = conda(profile.home / "env")
    before = file.read_bytes(), file.stat().st_mtime_ns, os.listdir(profile.home)
    scanner = scanner_of(env)
    assert paths_by_origin(environments(scanner)[env])[USERS].endswith(r";C:\first")
    assert (file.read_bytes(), file.stat().st_mtime_ns, os.listdir(profile.home)) == before
    assert not is_outdated(scanner, env)
    # As Windows opens it at logon: shared with nobody.
    held = win32file.CreateFile(
        str(file), win32con.GENERIC_WRITE, 0, None, win32con.OPEN_EXISTING, 0, None
    )
    with closing(held):
        assert paths_by_origin(environments(scanner_of(env))[env])[USERS].endswith(UNKNOWABLE)
    profile.save_hive({"Environment": {"Path": r"C:\the second"}})
    assert is_outdated(scanner, env)


def test_a_change_of_path_in_the_registry_changes_a_fingerprint(machine_path, tmp_path):
    env = conda(tmp_path / "env")
    scanner = scanner_of(env)
    assert not is_outdated(scanner, env)
    machine_path(r"C:\cuda\9.1")
    assert is_outdated(scanner, env)
    scanner.read([str(env)])
    assert not is_outdated(scanner, env)
    set_value(winreg.HKEY_CURRENT_USER, "Environment", "Path", r"C:\cudnn")
    try:
        assert is_outdated(scanner, env)
        scanner.read([str(env)])
    finally:
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment") as key:
            winreg.DeleteValue(key, "Path")
    assert paths_by_origin(environments(scanner)[env])[USERS] == r"C:\cuda\9.1;C:\cudnn"


def test_a_users_network_drive_is_named_as_a_share_and_not_entered(profile):
    # Wine keeps UNC paths in a folder of the prefix, so nothing here names a real server.
    share = r"\\server.invalid\share"
    mapped = {"Environment": {"Path": r"H:\cuda"}, "Network": {"H": {"RemotePath": share}}}
    profile.save_hive(mapped)
    (environment,) = environments(scanner_of(conda(profile.home / "env"))).values()
    assert paths_by_origin(environment)[USERS].endswith(rf";{share}\cuda")
    assert files.fingerprint_of(rf"{share}\cuda") == files.HIDDEN
    with pytest.raises(OSError, match="not on this machine's own drives"):
        files.names_in(rf"{share}\cuda")


def test_a_venv_whose_base_was_uninstalled_has_no_interpreter(tmp_path):
    (environment,) = environments(scanner_of(venv(tmp_path / "env", r"C:\Python39"))).values()
    assert environment.interpreter.probe.state == Probe.ABSENT
    assert environment.interpreter.real_path == r"C:\Python39\python.exe"


def test_a_running_program_shows_its_path_and_an_installer_its_target(tmp_path):
    env = conda(tmp_path / "env")
    (env / "python36.dll").unlink()
    for library in ("python311.dll", "vcruntime140.dll"):
        shutil.copy(Path(sys.prefix, library), env)
    write(tmp_path / "pip.exe", "print(flush=True); input()")
    path = rf"C:\by-hand;{sys.prefix}"
    with subprocess.Popen(
        [env / "python.exe", tmp_path / "pip.exe", "install", "torch"],
        env=os.environ | {"PATH": path, "PYTHONHOME": sys.prefix, "API_KEY": "secret"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as job:
        job.stdout.readline()
        (environment,) = environments(scanner_of(env)).values()
        installers = running_installers()
        job.communicate(b"\n")
    learnt = [
        dict(s.variables) for s in environment.variable_sources if s.kind == VariableSource.PROCESS
    ]
    assert learnt == [{"PATH": path}]
    assert [installer.target for installer in installers] == [str(env / "python.exe")]


def test_a_search_is_made_again_once_the_registry_lists_another_python(tmp_path):
    asked = []
    scanner = Scanner(Scope((str(tmp_path),)), AgentMemory(), asked.append)
    unwalked = python(tmp_path / "node_modules/python")
    scanner.discover()
    scanner.discover()
    assert (asked, str(unwalked) in scanner.owners) == ([str(tmp_path)], False)
    keys = [r"SOFTWARE\Python", "Company", "3.11", "InstallPath"]
    set_value(winreg.HKEY_LOCAL_MACHINE, "\\".join(keys), "", str(unwalked))
    try:
        scanner.discover()
    finally:
        for depth in (4, 3, 2):
            winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, "\\".join(keys[:depth]))
    assert str(unwalked) in scanner.owners


def test_toolkits_come_from_the_registry_and_from_variables(tmp_path):
    installed = r"SOFTWARE\NVIDIA Corporation\GPU Computing Toolkit\CUDA\v9.0"
    write(tmp_path / "registered/version.txt", "CUDA Version 9.0.176\r\n")
    write(tmp_path / "named/version.json", '{"cuda": {"version": "11.2.2"}}')
    set_value(winreg.HKEY_LOCAL_MACHINE, installed, "InstallDir", str(tmp_path / "registered"))
    set_value(winreg.HKEY_LOCAL_MACHINE, MACHINE, "CUDA_PATH_V11_2", str(tmp_path / "named"))
    try:
        toolkits = read_system().toolkits
    finally:
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, installed)
        with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, MACHINE) as key:
            winreg.DeleteValue(key, "CUDA_PATH_V11_2")
    versions = {Path(toolkit.path).name: toolkit.version for toolkit in toolkits}
    assert versions == {"registered": "9.0", "named": "11.2"}


def test_check_expands_the_wildcards_that_the_shell_leaves_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "allow_network", lambda: None)
    folder = tmp_path / "envs [old]"
    wanted = [str(conda(folder / name)) for name in ("tf-a", "tf-b")]
    conda(folder / "other")
    write(folder / "tf-notes.txt")
    scanned = read_this_machine([rf"{folder}\TF-*"], [], "").environments
    assert sorted(env.path for env in scanned) == wanted
    with pytest.raises(InputError, match="Cannot look in"):
        read_this_machine([rf"{folder}\jax-*"], [], "")
