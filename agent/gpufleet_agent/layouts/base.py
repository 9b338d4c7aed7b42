"""An environment's directory layout, and the parsing of pyvenv.cfg and conda-meta."""

import re
from dataclasses import dataclass, field

from gpufleet_agent.system import files


@dataclass
class Layout:
    path: str
    kind: str
    # "3.11", with the patch level where a file gives it.
    python: str
    interpreter: str | None
    own_sites: list[str]
    base_sites: list[str] = field(default_factory=list)
    sees_user_site: bool = True
    made_by_uv: bool = False
    # The real interpreter, where `interpreter` is a launcher and not a link.
    launched: str | None = None

    @property
    def minor(self) -> str:
        return minor_of(self.python)


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def classify(layout: Layout, settings: dict[str, str], lib: str) -> str:
    """Set the kind of a prefix, and whether it sees other sites. `lib` is its standard library.

    Return the folder of the base installation if an old virtualenv names one.
    """
    old_base = files.read_text_or_empty(files.join(lib, "orig-prefix.txt")).strip()
    if files.is_dir(files.join(layout.path, "conda-meta")):
        layout.kind = "conda"
    elif settings:
        layout.kind, layout.made_by_uv = "venv", "uv" in settings
        layout.sees_user_site = settings.get("include-system-site-packages", "").lower() == "true"
    elif old_base:
        layout.kind = "venv"
        layout.sees_user_site = not files.exists(files.join(lib, "no-global-site-packages.txt"))
    return old_base


def venv_settings(prefix: str) -> dict[str, str]:
    lines = (files.read_text(files.join(prefix, "pyvenv.cfg")) or "").splitlines()
    pairs = (line.partition("=") for line in lines if "=" in line)
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def stated_python(prefix: str, settings: dict[str, str]) -> str:
    """Return the Python version that conda-meta or pyvenv.cfg states, or an empty string."""
    conda_names = files.names_in(files.join(prefix, "conda-meta"))
    stated = [m[1] for name in conda_names if (m := re.match(r"python-(\d[\d.]*\d)", name))]
    stated += [settings[key] for key in ("version_info", "version") if key in settings]
    exact = re.match(r"\d+\.\d+(\.\d+)?", stated[0]) if stated else None
    return exact[0] if exact else ""
