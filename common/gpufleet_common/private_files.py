"""Folders and files that hold secrets."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from gpufleet_proto.errors import InputError

if sys.platform == "win32":
    from gpufleet_common.windows_acl import make_private, planted_by_another
else:

    def make_private(path: Path) -> None:
        """Do nothing: the path was created with a private mode."""

    def planted_by_another(path: Path) -> Path | None:
        """Return None: only root can create anything in /etc and /var/lib."""
        return None


_MAX_WAIT_FOR_READERS_SECONDS = 5.0 if sys.platform == "win32" else 0.0


def require_trusted_owner(path: Path) -> None:
    if planted := planted_by_another(path):
        raise InputError(
            f"{planted} belongs to an ordinary user, who could steer gpufleet through it. "
            "Delete it as an administrator."
        )


def private_folder(path: Path, flag: str) -> Path:
    try:
        is_new = not path.exists()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        require_trusted_owner(path)
        # Leave the ACL of a folder that holds other files. Each of our files is private anyway.
        if is_new or not any(path.iterdir()):
            make_private(path)
        # tempfile would take a refusal on Windows for a clash of names, and try for hours.
        probe = path / f".{os.urandom(8).hex()}"
        probe.touch(0o600, exist_ok=False)
        probe.unlink()
    except OSError as error:
        why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(
            f"Cannot use the folder {path}: {why}. Choose another with {flag}."
        ) from None
    return path


def write_private(path: Path, content: bytes) -> None:
    """Write a file atomically, readable by its owner alone."""
    scratch = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            make_private(scratch)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _replace(new: Path, old: Path) -> None:
    """Rename, retrying on Windows, which refuses while a scanner or a `stat` has either open."""
    deadline = time.monotonic() + _MAX_WAIT_FOR_READERS_SECONDS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return os.replace(new, old)
        time.sleep(0.02)
    return os.replace(new, old)
