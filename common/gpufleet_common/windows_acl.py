"""Windows ACLs: this process's identity, who can change a file, and making files private."""

import sys

assert sys.platform == "win32"

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import ntsecuritycon as rights
import pywintypes
import win32api
import win32con
import win32security

SYSTEM = "S-1-5-18"
ADMINISTRATORS = "S-1-5-32-544"
TRUSTED_INSTALLER = "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464"
# Both stand for the file's owner, who is checked by name.
_OWNER = ("S-1-3-0", "S-1-3-4")
_USERS = "S-1-5-32-545"
_DELETES = rights.DELETE | rights.FILE_DELETE_CHILD
_REPLACES = _DELETES | rights.WRITE_DAC | rights.WRITE_OWNER | rights.GENERIC_ALL
_WRITES = rights.FILE_WRITE_DATA | rights.FILE_APPEND_DATA | rights.GENERIC_WRITE


@contextmanager
def as_os_error(path: str | None = None) -> Iterator[None]:
    """Convert pywin32's errors to OSError."""
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), path, error.winerror) from None


@cache
def own_sid() -> str:
    return str(win32security.ConvertSidToStringSid(_own_token(win32security.TokenUser)[0]))


@cache
def is_elevated() -> bool:
    """Return True for SYSTEM, or for an administrator whose token is elevated."""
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
    """Return the part of a path under ProgramData that an untrusted user owns, if any.

    Any user may create a folder there before gpufleet does, and then controls all that is in it.
    """
    shared = Path(os.environ.get("PROGRAMDATA", r"C:\ProgramData"))
    path = path.absolute()
    parts = (part for part in (path, *path.parents) if shared in part.parents and part.exists())
    return next((part for part in parts if sid_of_owner(str(part)) not in _trusted()), None)


def private_rules(path: Path) -> str:
    """Return a private ACL as SDDL. Outside their profile, an admin must be elevated to pass it."""
    is_shared = is_elevated() and not path.absolute().is_relative_to(Path.home())
    allowed = (SYSTEM, ADMINISTRATORS) if is_shared else (SYSTEM, ADMINISTRATORS, own_sid())
    inherited = "OICI" if path.is_dir() else ""
    return "D:P" + "".join(f"(A;{inherited};FA;;;{sid})" for sid in dict.fromkeys(allowed))


def make_private(path: Path) -> None:
    _set_acl(path, private_rules(path))


def _set_acl(path: Path, sddl: str) -> None:
    """Set a protected ACL, so that nothing is inherited from the parent folder."""
    with as_os_error(str(path)):
        descriptor = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
            sddl, win32security.SDDL_REVISION_1
        )
        win32security.SetNamedSecurityInfo(
            str(path),
            win32security.SE_FILE_OBJECT,
            win32security.DACL_SECURITY_INFORMATION
            | win32security.PROTECTED_DACL_SECURITY_INFORMATION,
            None,
            None,
            descriptor.GetSecurityDescriptorDacl(),
            None,
        )


def is_writable_by_others(path: Path, *, is_above: bool = False) -> bool:
    """Return True if untrusted users can change the path. In an ancestor they may add names."""
    # An administrator's ordinary programs can write to their profile.
    if path == Path(os.environ.get("USERPROFILE", "")) and own_sid() != SYSTEM:
        return True
    wanted = win32security.OWNER_SECURITY_INFORMATION | win32security.DACL_SECURITY_INFORMATION
    try:
        with as_os_error(str(path)):
            security = win32security.GetFileSecurity(str(path), wanted)
    except FileNotFoundError:
        return False
    owner, acl = security.GetSecurityDescriptorOwner(), security.GetSecurityDescriptorDacl()
    if not owner or acl is None:
        return True  # As on FAT, where everyone may do everything.
    # A drive cannot be renamed, whatever its list says.
    harmless = rights.DELETE if path == path.parent else 0
    harmful = (_REPLACES if is_above else _REPLACES | _WRITES) & ~harmless
    holders = [owner]
    for index in range(acl.GetAceCount()):
        (kind, flags), mask, *_, holder = acl.GetAce(index)
        applies = not flags & win32security.INHERIT_ONLY_ACE
        if kind == win32security.ACCESS_ALLOWED_ACE_TYPE and applies and mask & harmful:
            holders.append(holder)
    trusted = (*_trusted(), *_OWNER)
    return any(win32security.ConvertSidToStringSid(sid) not in trusted for sid in holders)


def let_only_administrators_change(folder: Path) -> None:
    allowed = {SYSTEM: "FA", ADMINISTRATORS: "FA", _USERS: "FRFX"}
    _set_acl(folder, "D:P" + "".join(f"(A;OICI;{how};;;{sid})" for sid, how in allowed.items()))


def _trusted() -> tuple[str, ...]:
    return SYSTEM, ADMINISTRATORS, TRUSTED_INSTALLER, own_sid()


def _own_token(kind: int) -> Any:
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32con.TOKEN_QUERY)
    return win32security.GetTokenInformation(token, kind)
