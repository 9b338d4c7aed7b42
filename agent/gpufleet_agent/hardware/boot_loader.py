"""Which kernel the boot loader will start: GRUB's default entry, or systemd-boot's."""

import os
import re
import shlex
from dataclasses import dataclass, field
from fnmatch import fnmatch
from itertools import pairwise
from typing import NamedTuple

from gpufleet_agent.system import files

_GRUB_FOLDERS = ("/boot/grub", "/boot/grub2")
_BOOT_PARTITIONS = ("/boot", "/efi", "/boot/efi")
_LOADER_VARIABLE = "/sys/firmware/efi/efivars/{}-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"


class DefaultKernel(NamedTuple):
    kernel: str
    # The file that selects it.
    source: str


@dataclass
class _Entry:
    # The title and the id. A default may give either, or the entry's position.
    names: list[str]
    kernel: str = ""
    submenu: list["_Entry"] = field(default_factory=list)


def default_kernel(root: str) -> DefaultKernel | None:
    """Return the release of the kernel that boots next, or None if that cannot be read."""
    if _loader_variable(root, "LoaderInfo").startswith("systemd-boot"):
        return _systemd_boot_default(root)
    for folder in _GRUB_FOLDERS:
        if script := files.read_text_or_empty(f"{root}{folder}/grub.cfg"):
            return _grub_default(root, folder, script)
    return None


def version_order(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,18}", name)]


def _grub_default(root: str, folder: str, script: str) -> DefaultKernel | None:
    """Follow a script as grub-mkconfig writes it. Its last default is the usual one."""
    block = files.read_text_or_empty(f"{root}{folder}/grubenv")
    saved = dict(re.findall(r"^(\w+)=(.*)", block, re.MULTILINE))
    defaults = re.findall(r"""^[ \t]*set default=["']?(.*?)["']?$""", script, re.MULTILINE)
    default, source = (defaults or ["0"])[-1], f"{folder}/grub.cfg"
    if "${next_entry}" in defaults and saved.get("next_entry"):
        default = "${next_entry}"
    if variable := re.fullmatch(r"\$\{?(saved_entry|next_entry)\}?", default):
        default, source = saved.get(variable[1], ""), f"{folder}/grubenv"
    elif "$" in default:
        return None
    menu = _grub_menu(root, script)
    entry = _grub_entry(menu, default) or _grub_entry(menu, "0")
    return DefaultKernel(entry.kernel, source) if entry and entry.kernel else None


def _grub_menu(root: str, script: str) -> list[_Entry]:
    top = _Entry([])
    blocks = [top]
    for line in script.splitlines():
        try:
            command, *words = shlex.split(line, comments=True)
        except ValueError:
            continue
        if command in ("menuentry", "submenu") and words[-1:] == ["{"]:
            options = pairwise(words)
            ids = [value for option, value in options if option in ("$menuentry_id_option", "--id")]
            blocks[-1].submenu.append(entry := _Entry([words[0], *ids]))
            blocks.append(entry)
        elif words[-1:] == ["{"]:
            blocks.append(_Entry([]))
        elif command == "}" and blocks[1:]:
            blocks.pop()
        elif command in ("linux", "linuxefi", "linux16") and words:
            blocks[-1].kernel = _release_in(words[0])
        elif command == "blscfg":
            blocks[-1].submenu += _loader_entries(f"{root}/boot")
    return top.submenu


def _grub_entry(menu: list[_Entry], path: str) -> _Entry | None:
    """Find an entry by a path such as "1>2", each part a position, a title or an id."""
    name, _, rest = path.partition(">")
    for position, entry in enumerate(menu):
        if name == str(position) or name in entry.names:
            if not entry.submenu:
                return entry
            return _grub_entry(entry.submenu, rest) or entry.submenu[0]
    return None


def _systemd_boot_default(root: str) -> DefaultKernel | None:
    entries = [entry for part in _BOOT_PARTITIONS for entry in _loader_entries(root + part)]
    settings = [
        (_loader_variable(root, name), _LOADER_VARIABLE.format(name))
        for name in ("LoaderEntryOneShot", "LoaderEntryDefault")
    ]
    for path in (f"{part}/loader/loader.conf" for part in _BOOT_PARTITIONS):
        settings.append((_keys_in(root + path).get("default", ""), path))
    pattern, source = next((setting for setting in settings if setting[0]), ("", ""))
    if pattern == "@saved":
        pattern = _loader_variable(root, "LoaderEntryLastBooted")
    for entry in entries:
        if entry.kernel and fnmatch(entry.names[0], pattern.removesuffix(".conf")):
            return DefaultKernel(entry.kernel, source)
    return None


def _loader_entries(partition: str) -> list[_Entry]:
    """Return the entries that follow the Boot Loader Specification, newest first."""
    entries = []
    for path in files.paths_in(f"{partition}/loader/entries"):
        if path.endswith(".conf"):
            keys = _keys_in(path)
            names = [os.path.basename(path).removesuffix(".conf"), keys.get("title", "")]
            kernel = _release_in(keys.get("linux", "")) or keys.get("version", "")
            entries.append(_Entry(names, kernel))
    return sorted(entries, key=lambda entry: version_order(entry.kernel), reverse=True)


def _release_in(image: str) -> str:
    return image.partition("vmlinuz-")[2]


def _keys_in(path: str) -> dict[str, str]:
    return dict(re.findall(r"^([\w-]+)[ \t]+(.*\S)", files.read_text_or_empty(path), re.MULTILINE))


def _loader_variable(root: str, name: str) -> str:
    try:
        with files.open_regular(root + _LOADER_VARIABLE.format(name)) as variable:
            # Four bytes of attributes come first.
            return variable.read(4096)[4:].decode("utf-16-le", "replace").rstrip("\0")
    except OSError:
        return ""
