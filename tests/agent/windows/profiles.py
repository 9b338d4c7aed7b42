"""Users' profiles and environments, as Windows and the installers lay them out."""

import os
import select
import shutil
import sys
import winreg
from pathlib import Path

from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.system.accounts import windows as accounts
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.hives import hive

PROFILES = r"SOFTWARE\Microsoft\Windows NT\CurrentVersion\ProfileList"
MACHINE = r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment"
NOT_THE_PROFILES = ("Z:\\", r"C:\Program Files")


def write(path, content=""):
    path = Path(rf"\\?\{path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def set_value(root, path, name, text):
    with winreg.CreateKey(root, path) as key:
        winreg.SetValueEx(
            key, name, 0, winreg.REG_EXPAND_SZ if "%" in text else winreg.REG_SZ, text
        )


class Profile:
    """The profile of a user who is logged off."""

    def __init__(self, name):
        self.sid, self.home = "S-1-5-21-7-7-7-1001", Path(r"C:\users", name)
        self.save_hive({})
        folder = rf"%SystemDrive%\users\{name}"
        set_value(winreg.HKEY_LOCAL_MACHINE, rf"{PROFILES}\{self.sid}", "ProfileImagePath", folder)
        accounts._profiles.cache_clear()
        accounts._names.clear()

    def save_hive(self, tree, **keywords):
        write(self.home / "NTUSER.DAT", hive(tree, **keywords))

    def close(self):
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, rf"{PROFILES}\{self.sid}")
        shutil.rmtree(rf"\\?\{self.home}")


def with_torch(site):
    write(site / "torch/__init__.py")
    write(site / "torch/_C.cp311-win_amd64.pyd", Path(select.__file__).read_bytes())
    write(site / "torch/version.py", "__version__ = '2.5.1+cpu'\ncuda = None\n")
    write(site / "torch-2.5.1.dist-info/METADATA", "Name: torch\nVersion: 2.5.1\n")
    return site


def python(prefix, program="python.exe", dll="python311.dll"):
    write(prefix / program, Path(sys.executable).read_bytes())
    if dll:
        write((prefix / program).with_name(dll))
    with_torch(prefix / "Lib/site-packages")
    return prefix


def conda(prefix):
    write(prefix / "conda-meta/python-3.6.13-h0_0.json", "{}")
    return python(prefix, dll="python36.dll")


def venv(prefix, base=sys.prefix, settings="version = 3.11.9"):
    write(prefix / "pyvenv.cfg", f"home = {base}\r\n{settings}\r\n")
    return python(prefix, "Scripts/python.exe", dll=None)


def scanner_of(*paths):
    """Scan as the service does: with each owner's rights, and ignoring its own variables."""
    scanner = Scanner(Scope(tuple(map(os.fspath, paths)), NOT_THE_PROFILES), AgentMemory())
    scanner.scan()
    return scanner


def environments(scanner):
    scanner.fill(facts := Snapshot())
    return {Path(env.path): env for env in facts.environments}


def paths_by_origin(environment):
    sources = environment.variable_sources
    return {
        source.origin: source.variables["PATH"] for source in sources if "PATH" in source.variables
    }
