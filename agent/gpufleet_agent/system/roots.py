"""A tree of files that stands in for `/`, such as an image's. Its links never lead out of it."""

import errno
import os
import stat
from abc import ABC, abstractmethod
from functools import cached_property
from typing import BinaryIO, NamedTuple

MAX_LINKS = 40
MAX_DEPTH = 128
_MAX_REMEMBERED = 100_000
# In a running container these belong to the kernel, and reading one may block or have effects.
_KERNELS = ("/proc", "/sys")


class Status(NamedTuple):
    """The fields of `os.stat_result` that probes use."""

    st_mode: int
    st_size: int
    st_mtime_ns: int
    # Together these tell it from every other file that this process reads.
    st_dev: int
    st_ino: int
    st_uid: int = 0
    st_gid: int = 0
    st_nlink: int = 1

    @property
    def st_mtime(self) -> float:
        return self.st_mtime_ns / 1e9


class Node(ABC):
    """A file, a folder or a link. Each method may raise OSError."""

    status: Status

    @abstractmethod
    def kinds(self, limit: int) -> dict[str, int]:
        """Return a folder's names, each with its S_IFMT. Past `limit`, some may be left out."""

    @abstractmethod
    def child(self, name: str) -> "Node | None": ...

    @abstractmethod
    def open(self) -> BinaryIO: ...

    @abstractmethod
    def read_link(self) -> str: ...

    @cached_property
    def target(self) -> str:
        return self.read_link()


class _Found(NamedTuple):
    # With links resolved, and "" for the top.
    path: str
    # Or the errno that says why there is none.
    node: Node | int


class Root:
    def __init__(self, top: Node) -> None:
        self._top = _Found("", top)
        self._found: dict[str, _Found] = {}

    def node(self, path: str, *, follow: bool = True) -> Node:
        """Return what is at a path. Raises OSError."""
        try:
            found = self._resolve(path, [MAX_LINKS]) if follow else self._last(path, [MAX_LINKS])[1]
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        if isinstance(found.node, int):
            raise OSError(found.node, os.strerror(found.node), path)
        return found.node

    def real_path(self, path: str) -> str:
        try:
            return self._resolve(path, [MAX_LINKS]).path or "/"
        except OSError:
            return os.path.normpath(path)

    def kinds(self, folder: str, limit: int) -> dict[str, int]:
        node = self.node(folder)
        if not stat.S_ISDIR(node.status.st_mode):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
        try:
            return node.kinds(limit)
        except OSError as error:
            raise OSError(error.errno, error.strerror, folder) from None

    def open(self, path: str) -> BinaryIO:
        node = self.node(path)
        if not stat.S_ISREG(node.status.st_mode):
            raise OSError(errno.EINVAL, "not a regular file", path)
        try:
            return node.open()
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None

    def _resolve(self, path: str, links_left: list[int]) -> _Found:
        if not path.strip("/"):
            return self._top
        if (found := self._found.get(path)) is None:
            if path.count("/") > MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
            folder, found = self._last(path, links_left)
            if isinstance(found.node, Node) and stat.S_ISLNK(found.node.status.st_mode):
                links_left[0] -= 1
                if links_left[0] < 0:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                target = found.node.target
                target = target if target.startswith("/") else f"{folder}/{target}"
                try:
                    found = self._resolve(target, links_left)
                except RecursionError:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP)) from None
            if len(self._found) >= _MAX_REMEMBERED:
                self._found.clear()
            self._found[path] = found
        return found

    def _last(self, path: str, links_left: list[int]) -> tuple[str, _Found]:
        """Return the real path of the folder that holds `path`, and that entry itself."""
        above, _, name = path.rpartition("/")
        folder, node = self._resolve(above, links_left)
        is_folder = isinstance(node, Node) and stat.S_ISDIR(node.status.st_mode)
        below = {"": folder, ".": folder, "..": folder.rpartition("/")[0]}.get(name)
        if isinstance(node, int) or not is_folder:
            problem = node if isinstance(node, int) else errno.ENOTDIR
            return folder, _Found(f"{folder}/{name}" if below is None else below, problem)
        if below is not None:
            return folder, self._resolve(below, links_left)
        below = f"{folder}/{name}"
        child = None if below in _KERNELS or "\0" in name else node.child(name)
        return folder, _Found(below, child or errno.ENOENT)
