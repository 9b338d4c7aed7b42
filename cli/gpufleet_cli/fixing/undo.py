"""Keeps the files that a fix replaces, and puts them back.

Before a fix, every file of the environment gets a hard link, which takes no space. Installers
replace files and do not write into them, so the links keep the old contents. Afterwards only the
links of what changed are kept. Going back thus needs no index, and is exact whatever a package's
origin was.
"""

import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gpufleet_proto.errors import InputError

FOLDER = ".gpufleet-undo"
MAX_KEPT = 5

_RECORD = "record.json"
# A conda installation holds its other environments and its cache.
_NOT_ITS_OWN = (FOLDER, "envs", "pkgs")

# ["folder"], ["link", target] or ["file", size, modified, inode]; None for what is not there.
Entry = list[Any] | None


@dataclass
class Backup:
    folder: Path
    environment: str
    # Files that are written in place, or lie elsewhere. They are copied.
    copied: list[str]
    # By path, the name of the kept file, and what was there.
    before: dict[str, tuple[str, Entry]] = field(default_factory=dict)
    # What the fix left at those paths. None while it runs, or if it was killed.
    after: dict[str, Entry] | None = None

    @classmethod
    def take(cls, environment: str, copied: Sequence[str]) -> "Backup":
        earlier = _folders(environment)
        number = int(earlier[-1].name) + 1 if earlier else 1
        backup = cls(Path(environment, FOLDER, str(number)), environment, [*copied])
        backup.folder.mkdir()
        try:
            for path in backup._paths():
                backup._keep(path)
            backup._save()
        except BaseException:
            shutil.rmtree(backup.folder, ignore_errors=True)
            raise
        return backup

    @classmethod
    def latest(cls, environment: str) -> "Backup | None":
        for folder in reversed(_folders(environment)):
            try:
                backup = cls(folder, **json.loads((folder / _RECORD).read_bytes()))
            except FileNotFoundError:
                # It was killed while the links were made, before anything changed.
                continue
            except (ValueError, TypeError):
                raise InputError(f"{folder / _RECORD} is damaged. Delete {folder}.") from None
            if backup.environment != environment:
                raise InputError(
                    f"{folder} was kept for {backup.environment}, which was since moved or "
                    "copied here. Move it back, or delete that folder."
                )
            return backup
        return None

    def add_copies(self, paths: Iterable[str]) -> None:
        """Keep more files that are about to be written."""
        for path in paths:
            if path not in self.copied:
                self.copied.append(path)
                if path not in self.before:
                    self._keep(path)
        self._save()

    def rewind(self, paths: Iterable[str]) -> None:
        """Put back some of the copied files, and keep their copies."""
        for path in paths:
            name, entry = self.before.get(path, ("", None))
            if entry is None:
                Path(path).unlink(missing_ok=True)
            elif not self._is_as_before(path):
                shutil.copy2(self.folder / name, path)

    def settle(self) -> None:
        """Keep only what has changed. With no change, the backup goes."""
        if self.after is not None:
            return
        paths = dict.fromkeys([*self.before, *self._paths()])
        self.after = {path: _entry(path) for path in paths if not self._is_as_before(path)}
        unchanged = [name for path, (name, _) in self.before.items() if path not in self.after]
        self.before = {path: self.before.get(path, ("", None)) for path in self.after}
        if all(map(_is_bookkeeping, self.after)):
            self.after.clear()
            shutil.rmtree(self.folder)
            return
        self._save()
        for name in filter(None, unchanged):
            (self.folder / name).unlink(missing_ok=True)
        for folder in _folders(self.environment)[:-MAX_KEPT]:
            shutil.rmtree(folder)

    def changed_packages(self) -> tuple[list[str], list[str]]:
        """Return the packages that the fix removed, and those that it added, with versions."""
        now = self.after
        if now is None:
            now = {path: _entry(path) for path in {*self.before, *self._paths()}}
        old = {path for path in now if self.before.get(path, ("", None))[1]}
        new = {path for path, entry in now.items() if entry}
        return _packages(old - new), _packages(new - old)

    def changed_since(self) -> list[str]:
        """Return the files that the fix changed, and that have changed again."""
        return [
            path
            for path, entry in (self.after or {}).items()
            if not _is_bookkeeping(path) and _entry(path) not in (entry, None, ["folder"])
            if not self._is_as_before(path)
        ] + [
            # A package that has been replaced, by a release whose files would be left behind.
            path
            for path, entry in (self.after or {}).items()
            if entry and _packages([path]) and not _entry(path) and not self._is_restoring
        ]

    def restore(self) -> list[str]:
        """Put everything back, and return the files that could not be. It can be run again."""
        self.settle()
        if not self.after:
            return []
        (self.folder / "restoring").touch()
        lost = []
        for path in sorted(self.before, reverse=True):
            entry, now = self.before[path][1], _entry(path)
            if now and (not entry or entry[0] != now[0]):
                _delete(path)
        for path, (name, entry) in sorted(self.before.items()):
            if entry and not self._put_back(path, self.folder / name, entry):
                lost.append(path)
        shutil.rmtree(self.folder)
        return lost

    @property
    def _is_restoring(self) -> bool:
        return (self.folder / "restoring").exists()

    def _put_back(self, path: str, kept: Path, entry: list[Any]) -> bool:
        os.makedirs(path if entry[0] == "folder" else os.path.dirname(path), exist_ok=True)
        if entry[0] == "link":
            Path(path).unlink(missing_ok=True)
            os.symlink(entry[1], path)
        elif entry[0] == "file" and path in self.copied:
            shutil.copy2(kept, path)
        elif entry[0] == "file" and kept.exists():
            is_intact = (_entry(str(kept)) or [])[:3] == entry[:3]
            os.replace(kept, path)
            return is_intact or _is_bookkeeping(path)
        return True

    def _paths(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self.environment):
            if folder == self.environment:
                folders[:] = [name for name in folders if name not in _NOT_ITS_OWN]
            yield from (os.path.join(folder, name) for name in folders + names)
        yield from self.copied

    def _keep(self, path: str) -> None:
        entry, name = _entry(path), str(len(self.before))
        if path in self.before or not entry:
            return
        self.before[path] = (name if entry[0] == "file" else "", entry)
        if entry[0] != "file":
            return
        if path not in self.copied and not path.endswith(".pth"):
            # Some file systems have no hard links.
            with suppress(OSError):
                os.link(path, self.folder / name)
                return
        shutil.copy2(path, self.folder / name)

    def _is_as_before(self, path: str) -> bool:
        name, entry = self.before.get(path, ("", None))
        now = _entry(path)
        if path in self.copied and entry and now and entry[0] == now[0] == "file":
            return (self.folder / name).read_bytes() == Path(path).read_bytes()
        return now == entry

    def _save(self) -> None:
        content = {key: value for key, value in asdict(self).items() if key != "folder"}
        draft = self.folder / "draft"
        draft.write_text(json.dumps(content))
        draft.replace(self.folder / _RECORD)


def _folders(environment: str) -> list[Path]:
    numbered = (path for path in Path(environment, FOLDER).glob("*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: int(path.name))


def _entry(path: str) -> Entry:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(status.st_mode):
        return ["link", os.readlink(path)]
    if stat.S_ISREG(status.st_mode):
        return ["file", status.st_size, status.st_mtime_ns, status.st_ino]
    return ["folder"] if stat.S_ISDIR(status.st_mode) else None


def _delete(path: str) -> None:
    if _entry(path) != ["folder"]:
        os.unlink(path)
        return
    shutil.rmtree(os.path.join(path, "__pycache__"), ignore_errors=True)
    # It stays if something else has been put in it since.
    with suppress(OSError):
        os.rmdir(path)


def _is_bookkeeping(path: str) -> bool:
    """Return whether merely running Python or an installer may write this file."""
    folder, name = os.path.split(path)
    in_conda_meta = os.path.basename(folder) == "conda-meta" and not name.endswith(".json")
    return in_conda_meta or name == ".lock" or "__pycache__" in (name, os.path.basename(folder))


def _packages(paths: Iterable[str]) -> list[str]:
    """Return "name version" for those paths that are a package's record."""
    found = set()
    for path in map(Path, paths):
        if path.suffix == ".dist-info":
            found.add(" ".join(path.stem.split("-", 1)))
        elif path.parent.name == "conda-meta" and path.suffix == ".json":
            found.add(" ".join(path.stem.rsplit("-", 2)[:2]))
    return sorted({text.replace("_", "-").lower() for text in found})
