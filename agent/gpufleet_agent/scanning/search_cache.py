"""Searches for environments. One is made again only if a folder that it saw has changed."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpufleet_agent.scanning.packed_fingerprints import is_unchanged
from gpufleet_agent.scanning.worker_client import WorkerClient
from gpufleet_proto.facts_pb2 import Gap
from gpufleet_proto.scan_pb2 import ScanReply, ScanRequest

# Not every file system keeps a folder's time well, so an answer stands only this many times.
MAX_REUSES = 11
_STAT_SECONDS = 5.0


@dataclass
class _Answer:
    reply: ScanReply
    reuses: int = 0


class SearchCache:
    def __init__(self, workers: WorkerClient) -> None:
        self._workers = workers
        # By searcher and request.
        self._last: dict[tuple[int, bytes], _Answer] = {}
        self._checkers: dict[int, threading.Thread] = {}

    def replies(
        self, searches: Iterable[tuple[int, ScanRequest.Find]]
    ) -> Iterator[tuple[int, ScanReply]]:
        last, self._last = self._last, {}
        for uid, find in searches:
            key = uid, find.SerializeToString()
            answer = last.pop(key, None)
            if answer and answer.reuses < MAX_REUSES and self._is_current(uid, answer.reply):
                answer.reuses += 1
            else:
                answer = _Answer(self._search(uid, find))
            if not answer.reply.error:
                self._last[key] = answer
            yield uid, answer.reply

    def _search(self, uid: int, find: ScanRequest.Find) -> ScanReply:
        place = find.roots[0] if len(find.roots) == 1 else "shared folders"
        reply = self._workers.ask(uid, place, ScanRequest(find=find))
        if reply.error:
            reply.gaps.append(Gap(path=place, reason=reply.error))
        return reply

    def _is_current(self, uid: int, reply: ScanReply) -> bool:
        """Return True if no folder has changed. Return False if that cannot be seen quickly."""
        if uid in self._checkers and self._checkers[uid].is_alive():
            return False
        answer: list[bool] = []
        checker = self._checkers[uid] = threading.Thread(
            target=lambda: answer.append(is_unchanged(reply.packed_fingerprints)), daemon=True
        )
        checker.start()
        checker.join(_STAT_SECONDS)
        return any(answer)
