"""The directory layouts of environments on Windows."""

import sys

assert sys.platform == "win32"

import contextlib
import os
import re
from collections.abc import Iterator

from gpufleet_agent.layouts.base import Layout, classify, stated_python, venv_settings
from gpufleet_agent.system import accounts, files
from gpufleet_agent.system.windows import registry
from gpufleet_agent.system.windows.hive import Key

# In lower case: entries that mark a prefix, and subfolders that hold no other environment.
PREFIX_MARKS = {"python.exe", "scripts", "conda-meta", "pyvenv.cfg"}
PREFIX_SUBFOLDERS = {
    *("bin", "conda-meta", "dlls", "etc", "include", "lib", "library", "libs", "pkgs", "scripts"),
    *("share", "tcl", "tools"),
}

_INTERPRETER = re.compile(r"pythonw?[\d.]*t?(?:\.exe)?", re.I)
_PYTHON_DLL = re.compile(r"python([23])(\d{1,2})t?\.dll", re.I)
_USER_SITE = re.compile(r".*\\Python([23])(\d{1,2})t?\\site-packages", re.I)
_STORE = "PythonSoftwareFoundation.Python."
_MAX_REGISTERED = 50


def is_interpreter(path: str) -> bool:
    return _INTERPRETER.fullmatch(os.path.basename(path)) is not None


def is_prefix(path: str) -> bool:
    if files.is_there(rf"{path}\pyvenv.cfg") or files.is_dir(rf"{path}\conda-meta"):
        return True
    # conda's package cache holds unpacked Pythons.
    return (
        any(map(files.is_there, _programs(path)))
        and files.is_dir(_site(path))
        and not files.is_there(rf"{path}\info\index.json")
    )


def is_environment(path: str) -> bool:
    return files.is_dir(path) if _USER_SITE.fullmatch(path) else is_prefix(path)


def enclosing_prefix(path: str) -> str | None:
    prefix = re.split(r"\\Lib\\site-packages(?:\\|$)", path, flags=re.I)[0]
    return prefix if prefix != path and is_prefix(prefix) else None


def environment_of_interpreter(interpreter: str) -> str:
    folder = os.path.dirname(os.path.normpath(interpreter))
    is_in_venv = os.path.basename(folder).lower() == "scripts"
    return files.real_path(os.path.dirname(folder) if is_in_venv else folder)


def identify(path: str, home: str) -> Layout | None:
    files.record_fingerprint(path)
    if not is_environment(path):
        return None
    if user_site := _USER_SITE.fullmatch(path):
        return _user_site(path, f"{user_site[1]}.{user_site[2]}", home)
    if not files.exists(_site(path)):
        return None
    settings = venv_settings(path)
    python = stated_python(path, settings) or _minor_in(path) or _minor_in(rf"{path}\Scripts")
    interpreter = next(filter(files.exists, _programs(path)), None)
    layout = Layout(path, "python", python, interpreter, [files.real_path(_site(path))])
    old_base = classify(layout, settings, rf"{path}\Lib")
    if layout.kind == "venv":
        base = settings.get("home", old_base)
        # Until Python 3.7.2 a venv held a copy of the interpreter, and of its DLL.
        if os.path.isabs(base) and not _minor_in(rf"{path}\Scripts"):
            layout.launched = files.join(base, "python.exe")
        layout.base_sites = _sites_of(base) if layout.sees_user_site else []
    elif layout.kind == "python" and any(name.endswith("._pth") for name in files.names_in(path)):
        layout.sees_user_site = False  # An embedded Python.
    return layout


def default_user_base(home: str) -> str:
    return rf"{home}\AppData\Roaming\Python"


def user_site_under(base: str, minor: str) -> str:
    return files.join(base, f"Python{minor.replace('.', '')}/site-packages")


def store_packages(home: str) -> list[str]:
    packages = files.paths_in(rf"{home}\AppData\Local\Packages")
    return [path for path in packages if os.path.basename(path).startswith(_STORE)]


def registered_pythons(home: str) -> Iterator[str]:
    """Yield the prefixes listed in the registry (PEP 514): the user's, then the machine's."""
    sid = next((sid for sid, folder in accounts.profiles().items() if folder == home), "")

    def read(path: str) -> Key:
        root, _, below = path.partition("\\")
        with contextlib.suppress(OSError):
            if root == "HKCU":
                return registry.read_user_key(sid, home, below)
            return registry.read_key(path)
        return Key()

    for root in (r"HKCU\Software\Python", r"HKLM\SOFTWARE\Python"):
        companies = [rf"{root}\{name}" for name in read(root).subkeys[:_MAX_REGISTERED]]
        tags = [rf"{company}\{tag}" for company in companies for tag in read(company).subkeys]
        for tag in tags[:_MAX_REGISTERED]:
            if prefix := read(rf"{tag}\InstallPath").values.get(""):
                yield os.path.normpath(prefix)


def _programs(prefix: str) -> list[str]:
    return [files.join(prefix, "python.exe"), files.join(prefix, "Scripts/python.exe")]


def _site(prefix: str) -> str:
    return files.join(prefix, "Lib/site-packages")


def _sites_of(prefix: str) -> list[str]:
    is_there = os.path.isabs(prefix) and files.exists(_site(prefix))
    return [files.real_path(_site(prefix))] if is_there else []


def _minor_in(folder: str) -> str:
    matches = (_PYTHON_DLL.fullmatch(os.path.basename(path)) for path in files.paths_in(folder))
    return next((f"{match[1]}.{match[2]}" for match in matches if match), "")


def _user_site(path: str, minor: str, home: str) -> Layout:
    """Describe a user site with any interpreter of its version. Store Pythons have their own."""
    with files.recording():  # A home changes all day, so it must not become a fingerprint.
        prefixes = list(registered_pythons(home))
        programs = os.environ.get("PROGRAMFILES", "")
        for parent in (rf"{home}\AppData\Local\Programs\Python", rf"{programs}\WindowsApps", home):
            prefixes += files.paths_in(parent)
        matching = (
            prefix
            for prefix in prefixes
            if (_STORE in prefix) == (_STORE in path)
            and files.is_file(_programs(prefix)[0])
            and _minor_in(prefix) == minor
        )
        prefix = next(matching, None)
    interpreter, base_sites = (_programs(prefix)[0], _sites_of(prefix)) if prefix else (None, [])
    return Layout(path, "user-site", minor, interpreter, [path], base_sites, sees_user_site=False)
