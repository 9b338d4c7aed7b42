r"""Reads the registry by paths such as HKLM\SOFTWARE\Python, recording a fingerprint each time."""

import sys

assert sys.platform == "win32"

import contextlib
import winreg

from gpufleet_agent.system import files, paths
from gpufleet_agent.system.windows import hive
from gpufleet_agent.system.windows.hive import Key

MAX_ENTRIES = 10_000
MACHINE_VARIABLES = r"HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Environment"


def values(path: str) -> dict[str, str]:
    """Return a key's values as text, by upper-case name. Empty if the key cannot be read."""
    with contextlib.suppress(OSError):
        return read_key(path).values
    return {}


def subkeys(path: str) -> list[str]:
    with contextlib.suppress(OSError):
        return read_key(path).subkeys
    return []


def read_key(path: str) -> Key:
    """Return the key, empty if it is missing. Raises OSError if it cannot be read."""
    result = Key()
    if files.record_fingerprint(path) == files.ABSENT:
        return result
    with paths.open_key(path) as key:
        subkey_count, value_count, _ = winreg.QueryInfoKey(key)
        for index in range(min(subkey_count, MAX_ENTRIES)):
            result.subkeys.append(winreg.EnumKey(key, index))
        for index in range(min(value_count, MAX_ENTRIES)):
            name, text, kind = winreg.EnumValue(key, index)
            if isinstance(text, list | int):
                text = "\n".join(text) if isinstance(text, list) else str(text)
            if isinstance(text, str):
                result.values[name.upper()] = hive.text_value(files.printable_path(text), kind)
    return result


def read_user_key(sid: str, home: str, below: str) -> Key:
    """Return a key under a user's HKEY_CURRENT_USER, whether or not they are logged on."""
    if not sid:
        return Key()
    loaded = f"HKU\\{sid}\\{below}"
    files.record_fingerprint(loaded)
    if files.fingerprint_of(f"HKU\\{sid}") != files.ABSENT:
        # Logging off is a reason to read again, even if there is no such key.
        files.record_fingerprint(f"HKU\\{sid}\\Environment")
        return read_key(loaded)
    try:
        # Windows cannot log the user on while this is open, so it is open for one key at a time.
        with files.open_regular(files.join(home, "NTUSER.DAT")) as file:
            return hive.read_key(file, below)
    except FileNotFoundError:
        return Key()
