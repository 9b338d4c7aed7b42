"""The facts of one shared library or executable."""

import os

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.binary import ForeignError
from gpufleet_agent.libraries.file_cache import FileCache, identity_of
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Library

_described: FileCache[Library] = FileCache(8 << 20)


def read_library(path: str, *, executable: bool = False, name: str | None = None) -> Library | None:
    """Return a file's facts, or None if the loader would skip it: missing, or a foreign binary."""
    real_path = files.real_path(path)
    library = Library(name=name or os.path.basename(path), path=path, probe=files.read())
    if real_path != path:
        library.real_path = files.printable_path(real_path)
    try:
        key = identity_of(path), library.name
        if (described := _described.get(key)) is None:
            described = Library(name=library.name)
            with files.open_regular(path) as file:
                native.describe(described, file)
            _described.put(key, described, described.ByteSize() + 256)
        library.MergeFrom(described)
    except (FileNotFoundError, ForeignError):
        return None
    except OSError as error:
        library.probe.CopyFrom(files.unreadable(f"{path}: {error.strerror}"))
    native.locate(library, real_path if executable else path)
    return library
