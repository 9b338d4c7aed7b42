"""Who can change a file, by its owner and its access list."""

import sys

assert sys.platform == "win32"

import os
from pathlib import Path

import ntsecuritycon as rights
import win32security

from gpufleet_common.windows_acl import (
    ADMINISTRATORS,
    SYSTEM,
    TRUSTED_INSTALLER,
    as_os_error,
    own_sid,
    set_rules,
)

# Both stand for the file's owner, who is checked by name.
_OWNER = ("S-1-3-0", "S-1-3-4")
_USERS = "S-1-5-32-545"
_REPLACES = (
    rights.DELETE | rights.FILE_DELETE_CHILD | rights.WRITE_DAC | rights.WRITE_OWNER
) | rights.GENERIC_ALL
_WRITES = rights.FILE_WRITE_DATA | rights.FILE_APPEND_DATA | rights.GENERIC_WRITE


def is_loose(path: Path, *, is_above: bool = False) -> bool:
    """In a folder above, such as C:\\, others may add names so long as they cannot replace any."""
    # An administrator's ordinary programs can write to their profile.
    if path == Path(os.environ.get("USERPROFILE", "")) and own_sid() != SYSTEM:
        return True
    wanted = win32security.OWNER_SECURITY_INFORMATION | win32security.DACL_SECURITY_INFORMATION
    try:
        with as_os_error(str(path)):
            security = win32security.GetFileSecurity(str(path), wanted)
    except FileNotFoundError:
        return False
    owner, rules = security.GetSecurityDescriptorOwner(), security.GetSecurityDescriptorDacl()
    if not owner or rules is None:
        return True  # As on FAT, where everyone may do everything.
    # A drive cannot be renamed, whatever its list says.
    harmful = (_REPLACES if is_above else _REPLACES | _WRITES) & ~(
        rights.DELETE if path == path.parent else 0
    )
    holders = [owner]
    for index in range(rules.GetAceCount()):
        (kind, flags), mask, *_, holder = rules.GetAce(index)
        applies = not flags & win32security.INHERIT_ONLY_ACE
        if kind == win32security.ACCESS_ALLOWED_ACE_TYPE and applies and mask & harmful:
            holders.append(holder)
    trusted = (SYSTEM, ADMINISTRATORS, TRUSTED_INSTALLER, own_sid(), *_OWNER)
    return any(win32security.ConvertSidToStringSid(one) not in trusted for one in holders)


def let_only_administrators_change(folder: Path) -> None:
    allowed = {SYSTEM: "FA", ADMINISTRATORS: "FA", _USERS: "FRFX"}
    set_rules(folder, "D:P" + "".join(f"(A;OICI;{how};;;{sid})" for sid, how in allowed.items()))
