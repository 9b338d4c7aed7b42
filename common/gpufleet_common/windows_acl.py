"""Who this process is to Windows, and how a file is kept from everyone else."""

import sys

assert sys.platform == "win32"

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pywintypes
import win32api
import win32con
import win32security

SYSTEM = "S-1-5-18"
ADMINISTRATORS = "S-1-5-32-544"
TRUSTED_INSTALLER = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"


@contextmanager
def as_os_error(path: str | None = None) -> Iterator[None]:
    """pywin32's errors are of a kind of their own."""
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), path, error.winerror) from None


@cache
def own_sid() -> str:
    return str(win32security.ConvertSidToStringSid(_own_token(win32security.TokenUser)[0]))


@cache
def is_elevated() -> bool:
    """SYSTEM, or an administrator who has asked for an administrator's rights."""
    return any(
        win32security.ConvertSidToStringSid(group) == ADMINISTRATORS
        and attributes & win32security.SE_GROUP_ENABLED
        for group, attributes in _own_token(win32security.TokenGroups)
    )


def sid_of_owner(path: str) -> str:
    with as_os_error(path):
        security = win32security.GetFileSecurity(path, win32security.OWNER_SECURITY_INFORMATION)
        owner = security.GetSecurityDescriptorOwner()
        return str(win32security.ConvertSidToStringSid(owner)) if owner else ""


def planted_by_another(path: Path) -> Path | None:
    """Any user may make a folder in ProgramData before gpufleet does, and then controls all that
    is put in it. This gives such a part of the path, if there is one."""
    shared = Path(os.environ.get("PROGRAMDATA", r"C:\ProgramData"))
    path = path.absolute()
    trusted = (SYSTEM, ADMINISTRATORS, TRUSTED_INSTALLER, own_sid())
    parts = (part for part in (path, *path.parents) if shared in part.parents and part.exists())
    return next((part for part in parts if sid_of_owner(str(part)) not in trusted), None)


def private_rules(path: Path) -> str:
    """In SDDL. Outside their own profile, an administrator's ordinary programs are kept out too."""
    is_shared = is_elevated() and not path.absolute().is_relative_to(Path.home())
    allowed = (SYSTEM, ADMINISTRATORS) if is_shared else (SYSTEM, ADMINISTRATORS, own_sid())
    inherited = "OICI" if path.is_dir() else ""
    return "D:P" + "".join(f"(A;{inherited};FA;;;{sid})" for sid in dict.fromkeys(allowed))


def make_private(path: Path) -> None:
    set_rules(path, private_rules(path))


def set_rules(path: Path, sddl: str) -> None:
    """The list is protected, so that nothing is inherited from the folder above."""
    with as_os_error(str(path)):
        rules = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
            sddl, win32security.SDDL_REVISION_1
        )
        win32security.SetNamedSecurityInfo(
            str(path),
            win32security.SE_FILE_OBJECT,
            win32security.DACL_SECURITY_INFORMATION
            | win32security.PROTECTED_DACL_SECURITY_INFORMATION,
            None,
            None,
            rules.GetSecurityDescriptorDacl(),
            None,
        )


def _own_token(kind: int) -> Any:
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32con.TOKEN_QUERY)
    return win32security.GetTokenInformation(token, kind)
