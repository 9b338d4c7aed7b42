"""User profiles on Windows, and dropping to one user's rights.

The rest of the agent knows an account by a number, which here is made from its SID.
"""

import sys

assert sys.platform == "win32"

import contextlib
import os
import time
import zlib
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import pywintypes
import win32api
import win32con
import win32security

from gpufleet_agent.system import files, paths
from gpufleet_agent.system.windows import registry
from gpufleet_common.windows_acl import as_os_error, is_elevated, own_sid, sid_of_owner
from gpufleet_proto.scan_pb2 import Account

if TYPE_CHECKING:
    import psutil

SYSTEM_UID = 0
# Owns what lies outside the profiles and belongs to no user. It may read what every user may.
ALL_USERS_UID = 1
FIRST_USER_UID = 1 << 31

_PROFILES = r"HKLM\SOFTWARE\Microsoft\Windows NT\CurrentVersion\ProfileList"
# The SID prefixes of local and domain accounts, and of Entra's.
_USER_SIDS = ("S-1-5-21-", "S-1-12-1-")
# Everyone, INTERACTIVE, Authenticated Users and Users.
_GROUPS_OF_EVERY_USER = ("S-1-1-0", "S-1-5-4", "S-1-5-11", "S-1-5-32-545")
_names: dict[str, str] = {}


@cache
def own_uid() -> int:
    return _uid(own_sid())


def system_reader() -> int:
    """Return the uid that reads shared libraries. Never SYSTEM: anyone may create C:\\cuda."""
    return ALL_USERS_UID if own_uid() == SYSTEM_UID else own_uid()


def account_of(uid: int) -> Account:
    homes = {own_sid(): os.path.expanduser("~"), **profiles()}
    for sid, home in homes.items():
        if _uid(sid) == uid:
            return Account(uid=uid, sid=sid, name=_name(sid, home), home=home)
    name = {SYSTEM_UID: "SYSTEM", ALL_USERS_UID: "Administrators"}.get(uid, str(uid))
    return Account(uid=uid, name=name, home=os.path.expandvars(r"%SystemDrive%\Users\Default"))


def users() -> list[int]:
    return sorted({own_uid(), *map(_uid, profiles())} - {SYSTEM_UID})


def profiles() -> dict[str, str]:
    """Return the profile folder of each user who has ever logged on, by SID."""
    return _profiles(int(time.monotonic()))


def owner_of(path: str) -> int:
    """Return the owner's uid. Profiles come first: an admin's installs belong to Administrators."""
    for sid, home in profiles().items():
        if files.is_under(path, home):
            return _uid(sid)
    with contextlib.suppress(OSError):
        if (sid := sid_of_owner(paths.reach(path))) in (*profiles(), own_sid()):
            return _uid(sid) or ALL_USERS_UID
    return ALL_USERS_UID


def uid_of(process: "psutil.Process") -> int:
    sid, _ = token_information(process.pid, win32security.TokenUser)
    return _uid(win32security.ConvertSidToStringSid(sid)) or ALL_USERS_UID


def token_information(pid: int, kind: int) -> Any:
    with as_os_error():
        process = win32api.OpenProcess(win32con.PROCESS_QUERY_LIMITED_INFORMATION, False, pid)
        token = win32security.OpenProcessToken(process, win32con.TOKEN_QUERY)
        return win32security.GetTokenInformation(token, kind)


def become(account: Account) -> None:
    """Impersonate a token that is restricted to what `account` may open.

    Windows gives no token for a logged-off user. With a restricted one, a file opens only if that
    user by name, or a group that every user is in, may open it too.
    """
    if account.is_caller:
        paths.allow_network()
    if account.uid == own_uid() or not is_elevated():
        return
    sids = filter(None, (account.sid, *_GROUPS_OF_EVERY_USER))
    allowed: Any = tuple((win32security.ConvertStringSidToSid(sid), 0) for sid in sids)
    with as_os_error():
        token = win32security.OpenProcessToken(
            win32api.GetCurrentProcess(), win32con.TOKEN_ALL_ACCESS
        )
        no_privileges = win32security.DISABLE_MAX_PRIVILEGE
        restricted = win32security.CreateRestrictedToken(token, no_privileges, (), (), allowed)
        win32security.ImpersonateLoggedOnUser(restricted)


def _uid(sid: str) -> int:
    return FIRST_USER_UID | zlib.crc32(sid.encode()) if sid.startswith(_USER_SIDS) else SYSTEM_UID


@lru_cache(maxsize=1)
def _profiles(_second: int) -> dict[str, str]:
    # These keys change at every logon, so they must not become fingerprints.
    with files.recording():
        folders = {
            sid: registry.values(f"{_PROFILES}\\{sid}").get("PROFILEIMAGEPATH", "")
            for sid in registry.subkeys(_PROFILES)
            if sid.startswith(_USER_SIDS) and not sid.endswith(".bak")
        }
    return {sid: files.real_path(os.path.expandvars(home)) for sid, home in folders.items() if home}


def _name(sid: str, home: str) -> str:
    """Return the account's name or, if the domain cannot be asked, its profile folder's."""
    if sid not in _names:
        try:
            account = win32security.LookupAccountSid(None, win32security.ConvertStringSidToSid(sid))
            _names[sid] = account[0]
        except pywintypes.error:
            _names[sid] = os.path.basename(home)
    return _names[sid]
