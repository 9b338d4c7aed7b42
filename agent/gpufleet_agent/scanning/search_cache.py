"""Caches searches for environments, repeating one only if a folder that it saw has changed."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpufleet_agent.scanning.packed_fingerprints import is_unchanged
from gpufleet_agent.scanning.worker_client import WorkerClient
from gpufleet_proto.facts_pb2 import Gap
from gpufleet_proto.scan_pb2 import ScanReply, ScanRequest

# Folder times are unreliable on some file systems, so a reply is reused only this many times.
MAX_REUSES = 11
_STAT_SECONDS = 5.0


@dataclass
class _Entry:
    reply: ScanReply
    reuses: int = 0


class SearchCache:
    def __init__(self, workers: WorkerClient) -> None:
        self._workers = workers
        # By uid and serialised request.
        self._entries: dict[tuple[int, bytes], _Entry] = {}
        self._checkers: dict[int, threading.Thread] = {}

    def replies(
        self, searches: Iterable[tuple[int, ScanRequest.Find]]
    ) -> Iterator[tuple[int, ScanReply]]:
        previous, self._entries = self._entries, {}
        for uid, find in searches:
            key = uid, find.SerializeToString()
            entry = previous.pop(key, None)
            if entry and entry.reuses < MAX_REUSES and self._is_current(uid, entry.reply):
                entry.reuses += 1
            else:
                entry = _Entry(self._search(uid, find))
            if not entry.reply.error:
                self._entries[key] = entry
            yield uid, entry.reply

    def _search(self, uid: int, find: ScanRequest.Find) -> ScanReply:
        place = find.roots[0] if len(find.roots) == 1 else "shared folders"
        reply = self._workers.ask(uid, place, ScanRequest(find=find))
        if reply.error:
            reply.gaps.append(Gap(path=place, reason=reply.error))
        return reply

    def _is_current(self, uid: int, reply: ScanReply) -> bool:
        """Return True if no folder has changed, and False if one has or the check times out."""
        if uid in self._checkers and self._checkers[uid].is_alive():
            return False
        result: list[bool] = []
        checker = self._checkers[uid] = threading.Thread(
            target=lambda: result.append(is_unchanged(reply.packed_fingerprints)), daemon=True
        )
        checker.start()
        checker.join(_STAT_SECONDS)
        return any(result)
