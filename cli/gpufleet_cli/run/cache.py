"""The caller's cache. An entry holds while every file that was read for it is unchanged."""

import marshal
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

import platformdirs

import gpufleet_compat
from gpufleet_agent.system import files
from gpufleet_common.private_files import write_private
from gpufleet_proto import __version__

MAX_ENTRIES = 200

T = TypeVar("T")


def cached(key: object, compute: Callable[[], T]) -> T:
    """Return what `compute` returns, which must be plain data, read only through `files`.

    `key` must hold everything else that the result depends on.
    """
    whole = ascii((__version__, __file__, sys.version, key))
    folder = platformdirs.user_cache_path("gpufleet", appauthor=False) / "run"
    path = folder / f"{zlib.crc32(whole.encode()):08x}"
    with suppress(OSError, ValueError, EOFError, TypeError, zlib.error):
        stored_key, fingerprints, result = _load(path)
        if stored_key == whole and all(files.fingerprint_of(p) == old for p, old in fingerprints):
            return cast(T, result)
    with files.recording() as read:
        computed = compute()
        _record_own_files()
    # What was out of reach may be back at any moment.
    if files.HIDDEN not in read.values():
        with suppress(OSError):
            _store(path, marshal.dumps((whole, list(read.items()), cast(bytes, computed))))
    return computed


def _record_own_files() -> None:
    """Depend on gpufleet's code and data, which a checkout can change without a new version."""
    own = [module for name, module in list(sys.modules.items()) if name.startswith("gpufleet")]
    data = files.paths_in(os.path.join(os.path.dirname(gpufleet_compat.__file__), "data"))
    for path in (*data, *filter(None, (getattr(module, "__file__", "") for module in own))):
        files.record_fingerprint(path)


def _load(path: Path) -> tuple[str, list[tuple[str, str]], object]:
    with files.open_regular(str(path)) as file:
        if sys.platform != "win32" and os.fstat(file.fileno()).st_uid != os.getuid():
            raise PermissionError
        # zlib's checksum tells a damaged entry.
        key, fingerprints, result = marshal.loads(zlib.decompress(file.read()))
    return key, fingerprints, result


def _store(path: Path, entry: bytes) -> None:
    # Under `sudo -E`, root must leave no folder of its own in the user's home.
    nearest = next(folder for folder in path.parents if folder.exists())
    if sys.platform != "win32" and os.getuid() == 0 and nearest.stat().st_uid != 0:
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(path, zlib.compress(entry, 1))
    for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-MAX_ENTRIES]:
        old.unlink()
