"""A text that is being read, with its only way to the files that it names."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gpufleet_proto.errors import InputError

MAX_INCLUDED_FILES = 20
MAX_SIZE = 1 << 20
# Lock files list every wheel with its hash.
MAX_LOCK_SIZE = 16 << 20

# Returns a file's text, or None if there is no such file.
ReadFile = Callable[[str], str | None]

_LOCK = re.compile(
    r'^(?:\[\[packages?\]\]|environments:|"?lock-version"? *=.*)\s*$', flags=re.MULTILINE
)


@dataclass(frozen=True)
class Source:
    text: str
    # For messages.
    name: str
    path: str = ""
    # None for pasted text, which can then reach no file.
    read_file: ReadFile | None = None
    # The extras, groups, environment or stage to install.
    chosen: frozenset[str] = frozenset()
    # Every file that was read for this text, by its path.
    files: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        limit = MAX_LOCK_SIZE if self.read_file and self.is_lock else MAX_SIZE
        if len(self.text) > limit:
            raise InputError(f"{self.name} is larger than {limit >> 20} MiB. Is it the right file?")

    @property
    def is_lock(self) -> bool:
        return is_lock(self.text)

    def beside(self, *names: str) -> "Source | None":
        """Return the first of these files that exists. The names are relative to this one."""
        for name in names if self.read_file else ():
            if found := self.at(os.path.join(os.path.dirname(self.path), name)):
                return found
        return None

    def at(self, path: str) -> "Source | None":
        path = os.path.normpath(path)
        if path not in self.files:
            text = self.read_file(path) if self.read_file else None
            if text is None:
                return None
            if len(self.files) > MAX_INCLUDED_FILES:
                raise InputError(
                    f"{self.name} includes more than {MAX_INCLUDED_FILES} files. Join them."
                )
            self.files[path] = text
        return replace(self, text=unwrapped(self.files[path]), name=path, path=path)

    def choosing(self, *names: str) -> "Source":
        return replace(self, chosen=frozenset(names))


def is_lock(text: str) -> bool:
    return bool(_LOCK.search(text))


def unwrapped(text: str) -> str:
    """Remove what comes with text copied from a page or a terminal: fences, colours, odd spaces."""
    text = re.sub(r"\x1b\[[\d;]*[mK]|[\ufeff\u200b]", "", text)
    # Longer runs of blanks would make some searches quadratic.
    text = re.sub(r"(?<![ \t])([ \t]{100})[ \t]+", r"\1", re.sub("[\xa0\u202f]", " ", text))
    text = re.sub(r"\r\n?", "\n", text)
    return re.sub(r"(?m)^```[\w-]*[ \t]*$", "", text).rstrip()
