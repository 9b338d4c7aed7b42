"""A command with what it inherits, and the program that it names."""

import os
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpufleet_proto.variables import UNKNOWABLE


class NotFollowedError(Exception):
    """What a command would start cannot be told. The message says why."""


class Command(NamedTuple):
    words: Sequence[str]
    variables: Mapping[str, str]
    folder: str

    def with_words(self, *words: str) -> "Command":
        return self._replace(words=words)

    def absolute(self, path: str) -> str:
        return os.path.join(self.folder, path)

    def program(self) -> str | None:
        """Return the file that would be started, without following a venv's link."""
        name = self.words[0]
        if os.path.dirname(name):
            candidates = [self.absolute(name)]
        else:
            folders = self.variables.get("PATH", os.defpath).split(os.pathsep)
            candidates = [self.absolute(os.path.join(folder, name)) for folder in folders]
        # Before Python 3.12, `which` tries PATHEXT only on a bare name.
        endings = self.variables.get("PATHEXT", ".EXE").split(";") if os.name == "nt" else []
        for path in candidates:
            if UNKNOWABLE in path:
                raise NotFollowedError("only running the script can tell which program it starts")
            for candidate in (*(path + ending.lower() for ending in endings), path):
                if shutil.which(candidate):
                    return candidate
        return None
