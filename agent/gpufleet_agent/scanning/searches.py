"""Searches for environments. One is made again only if a folder that it saw has changed."""

import threading
from collections.abc import Iterable, Iterator

from gpufleet_agent.scanning import trail
from gpufleet_agent.scanning.workers import Workers
from gpufleet_proto.facts_pb2 import Gap
from gpufleet_proto.scan_pb2 import ScanReply, ScanRequest

# Not every file system keeps a folder's time well, so an answer stands only this many times.
MAX_REUSES = 11
_STAT_SECONDS = 5.0


class Searches:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        # By searcher and request: the reply, and how often it has been used again.
        self._last: dict[tuple[int, bytes], tuple[ScanReply, int]] = {}
        self._checkers: dict[int, threading.Thread] = {}

    def replies(
        self, searches: Iterable[tuple[int, ScanRequest.Find]]
    ) -> Iterator[tuple[int, ScanReply]]:
        last, self._last = self._last, {}
        for uid, find in searches:
            key = uid, find.SerializeToString()
            reply, reuses = last.get(key, (ScanReply(), MAX_REUSES))
            if reuses >= MAX_REUSES or not self._still_stands(uid, reply):
                reply, reuses = self._search(uid, find), -1
            if not reply.error:
                self._last[key] = reply, reuses + 1
            yield uid, reply

    def _search(self, uid: int, find: ScanRequest.Find) -> ScanReply:
        place = find.roots[0] if len(find.roots) == 1 else "shared folders"
        reply = self._workers.ask(uid, place, ScanRequest(find=find))
        if reply.error:
            reply.gaps.append(Gap(path=place, reason=reply.error))
        return reply

    def _still_stands(self, uid: int, reply: ScanReply) -> bool:
        """Where the daemon cannot tell quickly, the child is asked."""
        if uid in self._checkers and self._checkers[uid].is_alive():
            return False
        answer: list[bool] = []
        checker = self._checkers[uid] = threading.Thread(
            target=lambda: answer.append(trail.is_unchanged(reply.trail)), daemon=True
        )
        checker.start()
        checker.join(_STAT_SECONDS)
        return any(answer)
