"""User accounts on Linux, and dropping to one account's rights."""

import contextlib
import os
import pwd
from typing import TYPE_CHECKING

from gpufleet_agent.system import files
from gpufleet_proto.scan_pb2 import Account

if TYPE_CHECKING:
    import psutil

# Smaller numbers belong to the system.
FIRST_USER_UID = 1000
_NOBODY = 65534


def own_uid() -> int:
    return os.geteuid()


def system_reader() -> int:
    """Return the uid that reads the libraries that all programs share."""
    return os.geteuid()


def account_of(uid: int) -> Account:
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return Account(uid=uid, gid=_NOBODY, name=str(uid), home="/nonexistent")
    name, home, shell = map(files.printable_path, (entry.pw_name, entry.pw_dir, entry.pw_shell))
    return Account(uid=uid, gid=entry.pw_gid, name=name, home=home.rstrip("/") or "/", shell=shell)


def users() -> list[int]:
    """Return the users' uids. Names under /home count too: directory services rarely list users."""
    entries = pwd.getpwall()
    for folder in files.paths_in("/home"):
        with contextlib.suppress(KeyError):
            entries.append(pwd.getpwnam(os.path.basename(folder)))
    uids = {
        entry.pw_uid
        for entry in entries
        if FIRST_USER_UID <= entry.pw_uid != _NOBODY and entry.pw_dir not in ("/", "/nonexistent")
    }
    return sorted({os.geteuid(), *uids})


def owner_of(path: str) -> int:
    return files.status(path).st_uid


def uid_of(process: "psutil.Process") -> int:
    return process.uids().real


def become(account: Account) -> None:
    if os.geteuid() == 0 and account.uid != 0:
        os.setgroups(os.getgrouplist(account.name, account.gid))
        os.setgid(account.gid)
        os.setuid(account.uid)
