"""Lists conda's and mamba's environments. Their lists are unreliable, but reach outside homes."""

import os
import re
from collections.abc import Iterator

from gpufleet_agent.locators import places
from gpufleet_agent.system import files


def conda_environments(home: str) -> Iterator[str]:
    listed = files.read_text_or_empty(f"{home}/.conda/environments.txt").splitlines()
    folders = [f"{home}/{folder}" for folder in places.CONDA_FOLDERS]
    for name in (".condarc", ".mambarc", ".config/conda/.condarc", ".conda/.condarc"):
        folders += _envs_dirs(files.read_text_or_empty(f"{home}/{name}"), home)
    folders += _envs_dirs(files.read_text_or_empty(places.SYSTEM_CONDARC), home)
    yield from (line.strip() for line in listed)
    for folder in folders:
        yield from files.paths_in(folder)


def _envs_dirs(condarc: str, home: str) -> list[str]:
    """Return a .condarc's `envs_dirs`, parsed by hand so that the worker needs no YAML parser."""
    block = re.search(r"^envs_dirs\s*:(.*(?:\n[ \t#-].*|\n$)*)", condarc, re.MULTILINE)
    if not block:
        return []
    values = re.findall(r"(?:\b[A-Za-z]:[\\/]|[/~$%])[^,\]\n'\"]*", re.sub(r"#.*", "", block[1]))
    user = os.path.basename(home)
    values = [re.sub(r"^~|\$\{?HOME\}?|%USERPROFILE%", lambda _: home, v.strip()) for v in values]
    return [re.sub(r"\$\{?USER\}?|%USERNAME%", lambda _: user, value) for value in values]
