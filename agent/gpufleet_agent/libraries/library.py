"""The facts of one shared library or executable."""

import os

from gpufleet_agent.libraries import native
from gpufleet_agent.libraries.binary import ForeignError
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Library


def read_library(path: str, *, executable: bool = False, name: str | None = None) -> Library | None:
    """Return a file's facts, or None if the loader would skip it: missing, or a foreign binary."""
    real_path = files.real_path(path)
    library = Library(name=name or os.path.basename(path), path=path, probe=files.read())
    if real_path != path:
        library.real_path = files.printable_path(real_path)
    try:
        with files.open_regular(path) as file:
            native.describe(library, file, real_path if executable else path)
    except (FileNotFoundError, ForeignError):
        return None
    except OSError as error:
        library.probe.CopyFrom(files.unreadable(f"{path}: {error.strerror}"))
    return library
