"""Checks that no one else can change the files that root, or SYSTEM, is to run."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpufleet_proto.errors import InputError

if sys.platform == "win32":
    from gpufleet_common.windows_acl import is_elevated as _is_root
    from gpufleet_common.windows_acl import is_writable_by_others as _is_writable_by_others

    _ROOT, _AS_ROOT = "SYSTEM", "from a terminal opened with 'Run as administrator'"
    _SAFE_INSTALL = (
        "install Python for all users, then as an administrator: "
        r'py -m venv "C:\Program Files\gpufleet" and '
        r'"C:\Program Files\gpufleet\Scripts\pip" install .'
    )
else:
    _ROOT, _AS_ROOT = "Root", "as root, with sudo"
    _SAFE_INSTALL = "sudo python3 -m venv /opt/gpufleet && sudo /opt/gpufleet/bin/pip install ."

    def _is_root() -> bool:
        return os.geteuid() == 0

    def _is_writable_by_others(path: Path, *, is_above: bool = False) -> bool:
        try:
            status = path.stat()
        except OSError:
            return False
        by_group = status.st_mode & stat.S_IWGRP and status.st_gid != 0
        is_open = by_group or status.st_mode & stat.S_IWOTH
        # In a folder such as /tmp, others can add names but not replace root's.
        return status.st_uid != 0 or bool(
            is_open and not (is_above and status.st_mode & stat.S_ISVTX)
        )


def require_root() -> None:
    if not _is_root():
        raise InputError(f"This changes the system's settings. Run it {_AS_ROOT}.")


def require_only_root_can_change() -> None:
    """Raise InputError unless the caller is root, and only root can change this installation."""
    require_root()
    folders = [Path(__file__).parent, *map(Path, sys.path[1:])]
    # Python looks for pyvenv.cfg beside itself, and Windows for libraries.
    program, prefix = Path(sys.executable), Path(sys.prefix)
    if writable := changeable_by_others([program, program.parent, prefix / "pyvenv.cfg"], folders):
        raise InputError(
            f"{_ROOT} would run this installation, but others can change {writable}. "
            f"Install one that they cannot: {_SAFE_INSTALL}"
        )


def changeable_by_others(paths: Iterable[Path], trees: Iterable[Path] = ()) -> Path | None:
    """Return the first path, parent folder or entry of `trees` that others can change."""
    trees = [tree for tree in trees if tree.is_absolute()]
    targets = {target for path in [*paths, *trees] for target in (path, path.resolve())}
    parents = sorted({parent for target in targets for parent in target.parents})
    writable = next((path for path in parents if _is_writable_by_others(path, is_above=True)), None)
    return writable or next(
        filter(_is_writable_by_others, [*sorted(targets), *_contents(trees)]), None
    )


def _contents(trees: Iterable[Path]) -> Iterator[Path]:
    seen = set()
    for tree in trees:
        for folder, subfolders, names in os.walk(tree):
            # One tree is often inside another.
            if folder in seen:
                subfolders.clear()
                continue
            seen.add(folder)
            yield from (Path(folder, name) for name in subfolders + names)
