"""Folders of the host as a root: a single one, or layers that are stacked as overlayfs would."""

import errno
import os
import stat
import sys
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import BinaryIO

from gpufleet_agent.system import paths
from gpufleet_agent.system.roots import Node, Root, Status

assert sys.platform == "linux"

# How fuse-overlayfs marks a deletion. The kernel's mark is a character device numbered 0.
_WHITEOUT = ".wh."
_OPAQUE_FILE = ".wh..wh..opq"
_OVERLAY = ("trusted.overlay.", "user.overlay.", "user.fuseoverlayfs.")
_MAX_OPEN_FOLDERS = 256

# A layer's path on the host, then the names below it.
_Place = tuple[str, ...]


def folder_root(folder: str) -> Root:
    return Root(_top([folder], _Folders(is_overlay=False, listed={})))


def overlay_root(layers: Sequence[str], listed: Mapping[str, Collection[_Place]] = {}) -> Root:
    """Stack the layers, given from the top down. Raises OSError if one is missing.

    `listed` has, for some layers, `.wh.` files that count as if they were there.
    """
    return Root(_top(layers, _Folders(is_overlay=True, listed=listed)))


def _top(layers: Sequence[str], folders: "_Folders") -> Node:
    found = [os.fstat(folders.descriptor((layer,))) for layer in layers]
    return _Entry(folders, [(layer,) for layer in layers], found[0])


class _Folders:
    """Opens folders a name at a time, so that none is left by a link, even a newly made one."""

    def __init__(self, *, is_overlay: bool, listed: Mapping[str, Collection[_Place]]) -> None:
        self.is_overlay, self._listed = is_overlay, listed
        self._open: OrderedDict[_Place, int] = OrderedDict()

    def descriptor(self, place: _Place) -> int:
        if place in self._open:
            self._open.move_to_end(place)
            return self._open[place]
        flags = os.O_PATH | os.O_DIRECTORY
        if len(place) == 1:
            opened = os.open(paths.reach(place[0]), flags)
        else:
            opened = os.open(place[-1], flags | os.O_NOFOLLOW, dir_fd=self.descriptor(place[:-1]))
        self._open[place] = opened
        if len(self._open) > _MAX_OPEN_FOLDERS:
            os.close(self._open.popitem(last=False)[1])
        return opened

    def path(self, place: _Place) -> str:
        """Return a path for the calls that take no such descriptor. Use it at once."""
        return f"/proc/self/fd/{self.descriptor(place)}"

    def status(self, folder: _Place, name: str) -> os.stat_result | None:
        try:
            return os.stat(name, dir_fd=self.descriptor(folder), follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
                return None
            raise

    def has_list(self, folder: _Place) -> bool:
        return bool(self._listed.get(folder[0]))

    def lists(self, folder: _Place, mark: str) -> bool:
        return (*folder[1:], mark) in self._listed.get(folder[0], ())

    def has_mark(self, folder: _Place, mark: str) -> bool:
        return self.lists(folder, mark) or self.status(folder, mark) is not None

    def __del__(self) -> None:
        for descriptor in self._open.values():
            os.close(descriptor)


class _Entry(Node):
    def __init__(self, folders: _Folders, places: list[_Place], found: os.stat_result) -> None:
        """`places` has a folder's copy in each layer that may show, from the top down."""
        self._folders, self._places = folders, places
        self.status = Status(
            found.st_mode, found.st_size, found.st_mtime_ns, found.st_dev, found.st_ino
        )

    @cached_property
    def _showing(self) -> list[_Place]:
        """The places down to the first opaque one."""
        if self._folders.is_overlay and len(self._places[0]) > 1:
            for count, place in enumerate(self._places, 1):
                marks = _marks(self._folders.path(place))
                if marks.get("opaque") == b"y" or self._folders.has_mark(place, _OPAQUE_FILE):
                    return self._places[:count]
                if "redirect" in marks:
                    raise OSError(errno.ENOTSUP, "a layer renames this folder")
        return self._places

    def kinds(self, limit: int) -> dict[str, int]:
        kinds: dict[str, int] = {}
        for depth, place in enumerate(self._showing):
            with os.scandir(self._folders.path(place)) as listing:
                here = {entry.name: _kind(entry) for entry in islice(listing, limit + 1)}
            if len(here) > limit or not self._folders.is_overlay:
                return here
            deleted = {name.removeprefix(_WHITEOUT) for name in here if name.startswith(_WHITEOUT)}
            for above in filter(self._folders.has_list, self._showing[:depth]):
                here = {
                    n: k for n, k in here.items() if not self._folders.lists(above, _WHITEOUT + n)
                }
            kinds = dict.fromkeys(deleted, 0) | here | kinds
        return {name: kind for name, kind in kinds.items() if kind and not self._is_mark(name)}

    def child(self, name: str) -> Node | None:
        if self._is_mark(name):
            return None
        places: list[_Place] = []
        top = None
        for place in self._showing:
            if found := self._folders.status(place, name):
                is_folder = stat.S_ISDIR(found.st_mode)
                if _is_whiteout(found) or (top and not is_folder):
                    break
                top = top or found
                places.append((*place, name))
                if not is_folder:
                    break
            if place is not self._showing[-1] and self._folders.has_mark(place, _WHITEOUT + name):
                break
        return top and _Entry(self._folders, places, top)

    def open(self) -> BinaryIO:
        place = self._places[0]
        folder = self._folders.descriptor(place[:-1])
        # O_PATH first, since opening a device that has taken the file's place could have effects.
        handle = os.open(place[-1], os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise OSError(errno.EINVAL, "not a regular file")
            if self._folders.is_overlay and "metacopy" in _marks(f"/proc/self/fd/{handle}"):
                raise OSError(errno.ENOTSUP, "a layer holds only this file's metadata")
            return open(f"/proc/self/fd/{handle}", "rb")
        finally:
            os.close(handle)

    def read_link(self) -> str:
        place = self._places[0]
        return os.readlink(place[-1], dir_fd=self._folders.descriptor(place[:-1]))

    def _is_mark(self, name: str) -> bool:
        return self._folders.is_overlay and name.startswith(_WHITEOUT)


def _is_whiteout(found: os.stat_result) -> bool:
    return stat.S_ISCHR(found.st_mode) and not found.st_rdev


def _kind(entry: os.DirEntry[str]) -> int:
    """Return the entry's S_IFMT, or 0 for a whiteout. Only rare kinds cost a `stat`."""
    if entry.is_symlink():
        return stat.S_IFLNK
    if entry.is_file() or entry.is_dir():
        return stat.S_IFREG if entry.is_file() else stat.S_IFDIR
    found = entry.stat(follow_symlinks=False)
    return 0 if _is_whiteout(found) else stat.S_IFMT(found.st_mode)


def _marks(path: str) -> dict[str, bytes]:
    """Return overlayfs's extended attributes, without their prefixes."""
    try:
        names = os.listxattr(path)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return {}
        raise
    return {n.rpartition(".")[2]: os.getxattr(path, n) for n in names if n.startswith(_OVERLAY)}
