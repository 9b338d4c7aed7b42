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
    # What the interpreter starts, where it is a launcher and not a link.
    launched: str | None = None

    @property
    def minor(self) -> str:
        return minor_of(self.python)


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def venv_settings(prefix: str) -> dict[str, str]:
    lines = (files.read_text(files.join(prefix, "pyvenv.cfg")) or "").splitlines()
    pairs = (line.partition("=") for line in lines if "=" in line)
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def shares_base_packages(settings: dict[str, str]) -> bool:
    return settings.get("include-system-site-packages", "").lower() == "true"


def stated_python(prefix: str, settings: dict[str, str]) -> str:
    """The version by conda's records or a venv's settings, or else nothing."""
    conda_names = files.names_in(files.join(prefix, "conda-meta"))
    stated = [m[1] for name in conda_names if (m := re.match(r"python-(\d[\d.]*\d)", name))]
    stated += [settings[key] for key in ("version_info", "version") if key in settings]
    exact = re.match(r"\d+\.\d+(\.\d+)?", stated[0]) if stated else None
    return exact[0] if exact else ""
