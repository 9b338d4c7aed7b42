"""A breadth-first search for environments and images under any name, within a budget."""

import fnmatch
import os
import re
import stat
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from gpufleet_agent.layouts import (
    PREFIX_MARKS,
    PREFIX_SUBFOLDERS,
    environment_of_interpreter,
    is_environment,
)
from gpufleet_agent.locators import image_places, places
from gpufleet_agent.system import files, mounts, paths
from gpufleet_agent.system.deadline import Deadline
from gpufleet_proto.facts_pb2 import Gap

MAX_DEPTH = 10
MAX_FOLDERS = 50_000
MAX_SECONDS = 20.0
# A folder that exceeds either limit is treated as a data set.
MAX_SUBFOLDERS = 1000
MAX_ENTRIES = 10_000
MAX_GAPS = 100
_SAMPLE = 64

# Folders that never hold an environment, in lower case.
_SKIPPED_NAMES = {
    *("__pycache__", "site-packages", "dist-packages", "node_modules", "lost+found", "trash"),
    *(".git", ".hg", ".svn", ".cargo", ".rustup", ".npm", ".nvm", ".m2", ".gradle", ".mozilla"),
    *(".vscode", ".vscode-server", ".snapshot", ".zfs", ".wine", ".conda-pack", "huggingface"),
    *("$recycle.bin", "system volume information"),
}
_LOGS = {"out", "err", "log"}
_SYSTEM_FOLDERS = tuple(f"{paths.comparable(path)}/" for path in places.SYSTEM_FOLDERS)
_USUAL_NAMES = (".venv", "venv", "env", ".pixi", "envs")


@dataclass
class Walk:
    roots: Sequence[str]
    exclude: Sequence[str] = ()
    follows_links_out: bool = False
    environments: list[str] = field(default_factory=list)
    # Engines' stores, and images' files and folders.
    image_places: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def run(self) -> None:
        self._walk()
        roots_first = sorted(self.gaps, key=lambda gap: gap.path not in self.roots)
        self.gaps = first_gaps(roots_first, MAX_GAPS)

    def _walk(self) -> None:
        deadline = Deadline(MAX_SECONDS)
        queue = deque((root, 0) for root in self.roots)
        seen: set[str] = set()
        while queue:
            path, depth = queue.popleft()
            if path in seen or is_excluded(path, self.exclude):
                continue
            if len(seen) >= MAX_FOLDERS or deadline.has_passed:
                for root in self.roots:
                    self._gap(root, f"too large to search below depth {depth - 1}")
                return
            seen.add(path)
            subfolders = self._visit(path)
            if subfolders and len(queue) >= MAX_FOLDERS:
                self._gap(path, "the search has too many folders to go on here")
            elif depth < MAX_DEPTH:
                queue.extend((folder, depth + 1) for folder in subfolders)

    def _visit(self, path: str) -> list[str]:
        """Record any environment at `path`, and return the subfolders to visit."""
        try:
            entries, inner = _listing(path, is_root=path in self.roots)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            self._gap(path, error.strerror or "cannot be listed")
            return []
        names = {name.lower() for name in entries}
        if not files.current_root():
            if image_places.kind_of_folder(path, names):
                self.image_places.append(path)
                return []
            self._note_image_files(path, entries)
        skipped = _SKIPPED_NAMES
        if (names & PREFIX_MARKS or path in self.roots) and is_environment(path):
            self.environments.append(path)
            skipped = skipped | PREFIX_SUBFOLDERS
        # uv tags its venvs as caches too, so this test comes second.
        elif path not in self.roots and names & {"cachedir.tag", "urls.txt"} and _is_cache(path):
            return []
        elif path.endswith(os.sep + places.USER_BASE_HOLDER):
            self.environments += filter(is_environment, places.user_sites(os.path.dirname(path)))
        if len(entries) > MAX_ENTRIES or (
            len(inner) > MAX_SUBFOLDERS
            and sum(not is_link for _, is_link in inner) > MAX_SUBFOLDERS
        ):
            self._gap(path, "it has so many entries that it is taken for a data set")
            return [files.real_path(files.join(path, name)) for name in _USUAL_NAMES]
        folders = []
        start = path if path.endswith(os.sep) else path + os.sep
        for name, is_link in inner:
            if name.lower() not in skipped and (folder := self._folder(start + name, is_link)):
                folders.append(folder)
        return sorted(folders)

    def _note_image_files(self, folder: str, names: list[str]) -> None:
        for name in names:
            if name.lower().endswith(image_places.SUFFIXES):
                path = files.real_path(files.join(folder, name))
                is_inside = any(files.is_under(path, root) for root in self.roots)
                if (is_inside or self.follows_links_out) and image_places.kind_of_file(path):
                    self.image_places.append(path)

    def _folder(self, path: str, is_link: bool) -> str | None:
        if is_link:
            if not files.is_dir(path):
                self._note_broken_link(path)
                return None
            path = files.real_path(path)
        if not files.is_utf8(path):
            self._gap(path, "its name is not UTF-8")
            return None
        if f"{paths.comparable(path)}/".startswith(_SYSTEM_FOLDERS):
            return None
        if not is_link or any(files.is_under(path, root) for root in self.roots):
            return path
        files.record_fingerprint(path)
        leads_up = any(files.is_under(root, path) for root in self.roots)
        return path if is_environment(path) or (self.follows_links_out and not leads_up) else None

    def _note_broken_link(self, link: str) -> None:
        """Watch a link that leads to no folder, as its target may be created or mounted later."""
        try:
            mounts.refuse_if_hung(link)
        except OSError as error:
            self._gap(link, str(error.strerror))
        if not files.is_there(link):
            files.record_fingerprint(link)

    def _gap(self, path: str, reason: str) -> None:
        self.gaps.append(Gap(path=files.printable_path(path), reason=files.printable_path(reason)))


def first_gaps(gaps: list[Gap], limit: int) -> list[Gap]:
    """Return at most `limit` gaps. If there were more, the last one says so."""
    if len(gaps) <= limit:
        return gaps
    last = gaps[limit - 1]
    reason = f"{last.reason}; more places were not scanned than can be listed"
    return [*gaps[: limit - 1], Gap(path=last.path, reason=reason)]


def environment_at(hint: str) -> str | None:
    """Return the environment that a prefix, a site folder or an interpreter stands for."""
    if not os.path.isabs(hint) or "\0" in hint or not files.exists(hint):
        return None
    path = environment_of_interpreter(hint) if files.is_file(hint) else files.real_path(hint)
    return path if files.is_utf8(path + hint) and is_environment(path) else None


def _listing(path: str, *, is_root: bool) -> tuple[list[str], list[tuple[str, bool]]]:
    """Return the names in a folder, and (name, is_link) for each of its folders and links."""
    if root := files.current_root():
        kinds = root.kinds(path, MAX_ENTRIES)
        inner = [name for name, kind in kinds.items() if kind in (stat.S_IFDIR, stat.S_IFLNK)]
        return list(kinds), [(name, kinds[name] == stat.S_IFLNK) for name in inner]
    files.record_fingerprint(path)
    with os.scandir(paths.reach(path)) as listing:
        entries = list(islice(listing, _SAMPLE))
        if len(entries) == _SAMPLE and (is_root or not _holds_only_data(path, entries)):
            entries += islice(listing, MAX_ENTRIES + 1 - _SAMPLE)
    return [entry.name for entry in entries], paths.folders_and_links(entries)


def _holds_only_data(folder: str, sample: list[os.DirEntry[str]]) -> bool:
    """Return True for files of a kind or two, with no subfolder. The rest need not be listed."""
    kinds = {entry.name.lower().partition(".")[2].rpartition(".")[2] for entry in sample}
    has_others = kinds & _LOGS or any(f".{kind}" in image_places.SUFFIXES for kind in kinds)
    # A link count of 2 means no subfolders.
    return len(kinds) <= 2 and not has_others and files.status(folder).st_nlink == 2


def _is_cache(path: str) -> bool:
    return os.path.basename(path) == "pkgs" or files.is_there(f"{path}/CACHEDIR.TAG")


def is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """Return True if a pattern matches: the whole path if it has a slash, else a folder's name."""
    return bool(patterns) and bool(_exclusion_regex(*patterns).match(_as_folder(path)))


def _as_folder(path: str) -> str:
    return paths.comparable(path).rstrip("/") + "/"


@lru_cache(maxsize=4)
def _exclusion_regex(*patterns: str) -> re.Pattern[str]:
    globs = (
        f"{_as_folder(pattern)}*" if "/" in pattern else f"*/{pattern}/*"
        for pattern in map(paths.comparable, patterns)
    )
    return re.compile("|".join(map(fnmatch.translate, globs)))
