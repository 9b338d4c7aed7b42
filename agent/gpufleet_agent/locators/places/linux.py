"""The folders where Linux keeps environments, and those that never hold one."""

from collections.abc import Iterator

from gpufleet_agent.layouts.linux import SYSTEM_PREFIXES
from gpufleet_agent.system import files, mounts

# Below a home: folders in which a tool keeps environments, or `conda` keeps more.
MANAGED_FOLDERS = (
    ".virtualenvs",
    ".cache/pypoetry/virtualenvs",
    ".local/share/virtualenvs",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/pipx/venvs",
    ".pixi/envs",
    ".pyenv/versions",
)
CONDA_FOLDERS = (".conda/envs", "micromamba/envs", ".local/share/mamba/envs")
SYSTEM_CONDARC = "/etc/conda/.condarc"
# The folder of a home that holds what `pip install --user` puts there.
USER_BASE_HOLDER = ".local"
# No walk enters these.
SYSTEM_FOLDERS = (
    "/proc",
    "/sys",
    "/dev",
    "/run",
    "/usr/lib",
    "/usr/share",
    "/usr/include",
    "/snap",
)

_NOT_SHARED = {
    *("bin", "boot", "dev", "etc", "lib", "lib32", "lib64", "libx32", "lost+found", "media"),
    *("nix", "proc", "root", "run", "sbin", "snap", "sys", "tmp", "usr", "var"),
}
_REMOTE = (*mounts.NETWORK, "fuse.", "autofs")


def jupyter_folders(home: str) -> list[str]:
    return [f"{home}/.local/share/jupyter", "/usr/local/share/jupyter", "/usr/share/jupyter"]


def installed_pythons(_home: str) -> Iterator[str]:
    """Return the interpreters under the system's prefixes."""
    minors = ["2.7", *(f"3.{minor}" for minor in range(4, 30))]
    paths = (f"{prefix}/bin/python{minor}" for prefix in SYSTEM_PREFIXES for minor in minors)
    return filter(files.exists, paths)


def user_sites(home: str) -> Iterator[str]:
    return (f"{python}/site-packages" for python in files.paths_in(f"{home}/.local/lib"))


def shared_folders() -> list[str]:
    """Return the folders outside homes where people may keep environments."""
    shared = [f"/{name}" for name in files.names_in("/") if name not in _NOT_SHARED]
    return [*shared, "/usr/local"]


def network_mounts() -> list[str]:
    return [
        files.printable_path(point)
        for point, kind in mounts.mounted()
        if kind.startswith(_REMOTE) and point.split("/")[1] not in _NOT_SHARED
    ]
