"""The directory layouts of environments on Linux."""

import os
import re

from gpufleet_agent.layouts.base import Layout, classify, minor_of, stated_python, venv_settings
from gpufleet_agent.system import files

SYSTEM_PREFIXES = ("/usr", "/usr/local")
# In lower case: entries that mark a prefix, and subfolders that hold no other environment.
PREFIX_MARKS = {"bin", "conda-meta", "pyvenv.cfg"}
PREFIX_SUBFOLDERS = {"bin", "conda-meta", "etc", "include", "lib", "lib64", "pkgs", "share"}

_PYTHON = re.compile(r"python([23]\.\d{1,2})t?")
_USER_SITE = re.compile(r".*/lib/python([23]\.\d{1,2})/site-packages")


def is_interpreter(path: str) -> bool:
    return re.fullmatch(r"python[\d.]*t?", os.path.basename(path)) is not None


def is_prefix(path: str) -> bool:
    """Return True if `path` looks like a prefix. A cheap test for the walk; `identify` decides."""
    if path in SYSTEM_PREFIXES or path == "/":
        return False
    if files.is_there(f"{path}/pyvenv.cfg") or files.is_dir(f"{path}/conda-meta"):
        return True
    programs = ("python", "python3", "python2")
    has_python = any(_has_entry(f"{path}/bin/{name}") for name in programs)
    # conda's package cache holds unpacked Pythons, and ~/.local a link to someone else's.
    is_other = files.is_there(f"{path}/info/index.json") or os.path.basename(path) == ".local"
    return has_python and not is_other and files.is_dir(f"{path}/lib")


def is_environment(path: str) -> bool:
    """Return True for a prefix, a system interpreter, or a user's site folder."""
    folder, name = os.path.split(path)
    if _PYTHON.fullmatch(name) and os.path.dirname(folder) in SYSTEM_PREFIXES:
        return files.is_file(path)
    if _USER_SITE.fullmatch(path):
        return files.is_dir(path) and not enclosing_prefix(path)
    return is_prefix(path)


def enclosing_prefix(path: str) -> str | None:
    """Return the prefix whose site folder holds `path`, if there is one."""
    prefix = re.split(r"/lib(?:64)?/python[23]", path)[0]
    return prefix if prefix != path and is_prefix(prefix) else None


def environment_of_interpreter(interpreter: str) -> str:
    """Return the environment's path. A venv's links are not followed, as they lead out of it."""
    prefix = files.real_path(os.path.dirname(os.path.dirname(interpreter)))
    if is_prefix(prefix):
        return prefix
    real = files.real_path(interpreter)
    real_prefix = os.path.dirname(os.path.dirname(real))
    return real if real_prefix in SYSTEM_PREFIXES else real_prefix


def identify(path: str, home: str) -> Layout | None:
    files.record_fingerprint(path)
    if not is_environment(path):
        return None
    if user_site := _USER_SITE.fullmatch(path):
        return _user_site(path, user_site[1], home)
    if files.is_file(path):
        minor = os.path.basename(path).removeprefix("python").rstrip("t")
        return Layout(path, "system", minor, path, _system_sites(path, minor))
    return _prefix(path)


def default_user_base(home: str) -> str:
    return f"{home}/.local"


def user_site_under(base: str, minor: str) -> str:
    return f"{base.rstrip('/')}/lib/python{minor}/site-packages"


def _prefix(path: str) -> Layout | None:
    settings = venv_settings(path)
    exact = stated_python(path, settings)
    sites = _sites_by_python(path)
    if not sites:
        return None
    minor = minor_of(exact)
    if minor not in sites:
        exact, minor = "", max(sites, key=lambda text: int(text.replace(".", "")))
    programs = [f"{path}/bin/{name}" for name in ("python", "python3", f"python{minor}")]
    interpreter = next(filter(_has_entry, programs), None)
    layout = Layout(path, "python", exact or minor, interpreter, sites[minor])
    old_base = classify(layout, settings, f"{path}/lib/python{minor}")
    if layout.kind == "venv" and layout.sees_user_site:
        base = settings.get("home", "") if settings else f"{old_base}/bin"
        layout.base_sites = _sites_of_interpreter(f"{base}/python{minor}", minor)
    return layout


def _sites_by_python(prefix: str) -> dict[str, list[str]]:
    """Return the site folders by version, skipping links such as lib64 and conda's python3.1."""
    sites: dict[str, list[str]] = {}
    for lib in ("lib64", "lib"):
        for name in files.names_in(f"{prefix}/{lib}"):
            folder = f"{prefix}/{lib}/{name}"
            python = _PYTHON.fullmatch(name)
            if python and os.path.basename(files.real_path(folder)) == name:
                site = files.real_path(f"{folder}/site-packages")
                if files.exists(site) and site not in sites.setdefault(python[1], []):
                    sites[python[1]].append(site)
    return {minor: folders for minor, folders in sites.items() if folders}


def _has_entry(path: str) -> bool:
    """Return True if `path` exists, even as a dangling link."""
    return files.is_dir(os.path.dirname(path)) and (files.is_link(path) or files.is_there(path))


def _user_site(path: str, minor: str, home: str) -> Layout:
    """Describe a user site with any interpreter of its version, preferring the system's."""
    interpreters = [f"{prefix}/bin/python{minor}" for prefix in reversed(SYSTEM_PREFIXES)]
    with files.recording():  # A home changes all day, so it must not become a fingerprint.
        for parent in (home, f"{home}/.pyenv/versions", "/opt"):
            interpreters += [f"{prefix}/bin/python{minor}" for prefix in files.paths_in(parent)]
    interpreter = next(filter(files.is_file, interpreters), None)
    base_sites = _sites_of_interpreter(interpreter, minor) if interpreter else []
    return Layout(path, "user-site", minor, interpreter, [path], base_sites, sees_user_site=False)


def _sites_of_interpreter(interpreter: str, minor: str) -> list[str]:
    prefix = files.real_path(os.path.dirname(os.path.dirname(interpreter)))
    if prefix in (*SYSTEM_PREFIXES, "/"):
        return _system_sites(interpreter, minor)
    return _sites_by_python(prefix).get(minor, [])


def _system_sites(interpreter: str, minor: str) -> list[str]:
    """Return the system interpreter's site folders, in Debian's or Red Hat's order."""
    if interpreter.startswith("/usr/local/"):
        folders = [f"/usr/local/lib/python{minor}/site-packages"]
    elif files.is_there("/etc/debian_version"):
        folders = [f"/usr/local/lib/python{minor}/dist-packages"]
        folders += [f"/usr/lib/python{version}/dist-packages" for version in (minor[0], minor)]
    else:
        folders = [
            f"{prefix}/{lib}/python{minor}/site-packages"
            for prefix in reversed(SYSTEM_PREFIXES)
            for lib in ("lib64", "lib")
        ]
    return list(dict.fromkeys(map(files.real_path, filter(files.exists, folders))))
