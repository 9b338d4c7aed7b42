"""Whether a search's trail is unchanged, without a `stat` for each folder each time.

The first look takes every sign, and has the system watch the folders that it can. While those stay
quiet, later looks take only the other signs. An event proves nothing: it only brings a full look.
"""

import os

from gpufleet_agent import files
from gpufleet_agent.scanning import trail
from gpufleet_agent.system import folder_events
from gpufleet_proto.scan_pb2 import Trail

# A shorter trail is quick to look at, and the system's watches are limited.
MIN_PIECES_TO_WATCH = 3


class Lookout:
    def __init__(self, whole: Trail) -> None:
        self._whole = whole
        # With the part of the trail that they do not cover.
        self._watching: tuple[folder_events.FolderEvents, Trail] | None = None

    def is_unchanged(self) -> bool:
        if len(self._whole.paths) < MIN_PIECES_TO_WATCH:
            return trail.is_unchanged(self._whole)
        if self._watching and self._watching[0].are_quiet():
            return trail.is_unchanged(self._watching[1])
        self._watching = None
        return self._look_and_watch()

    def _look_and_watch(self) -> bool:
        events, watched, rest = folder_events.FolderEvents(), set[int](), trail.Writer()

        def sign_of(path: str) -> str:
            # The watch comes first, so that no change falls between the two.
            if is_watched := events.watch(path):
                watched.add(hash(path))
            sign = files.fingerprint_of(path)
            # Only its parent's watch shows that the path still leads to this folder.
            if not is_watched or hash(os.path.dirname(path)) not in watched:
                rest.add(path, sign)
            return sign

        if trail.is_unchanged(self._whole, sign_of):
            self._watching = events, rest.finished()
        return bool(self._watching)
