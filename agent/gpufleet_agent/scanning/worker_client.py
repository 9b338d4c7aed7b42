"""Sends requests to a worker process, started on demand with one account's rights."""

import os
from collections.abc import Callable

from google.protobuf.message import DecodeError

from gpufleet_agent.scanning.prestart import new_worker
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.system import mounts
from gpufleet_agent.system.child_process import Child, ChildError, ChildHungError
from gpufleet_proto.scan_pb2 import ScanReply, ScanRequest

DEADLINE_SECONDS = 30.0


class WorkerClient:
    def __init__(self, scope: Scope, on_progress: Callable[[str], None]) -> None:
        self._scope = scope
        self._on_progress = on_progress
        self._child: Child | None = None
        self._ids: tuple[int, int | None] = -1, None
        # For each hung mount, the worker that it blocked.
        self._blocked: dict[str, Child] = {}

    def ask(
        self, uid: int, subject: str, request: ScanRequest, gid: int | None = None
    ) -> ScanReply:
        """Return a worker's reply. If the worker hangs or dies, only this reply has an error."""
        self._on_progress(subject)
        try:
            if not self._child or (uid, gid) != self._ids:
                self.close()
                self._child, self._ids = new_worker(), (uid, gid)
                become = ScanRequest(become=self._scope.account(uid))
                become.become.host_root = self._scope.host_root
                become.become.gid = become.become.gid if gid is None else gid
                if refusal := self._exchange(self._child, become, "starting").error:
                    raise ChildError(refusal)
            return self._exchange(self._child, request, subject)
        except (ChildError, DecodeError, OSError) as error:
            self.close()
            if isinstance(error, ChildHungError):
                mounts.mark_hung_mounts(lambda: True)
            return ScanReply(error=str(error))

    def retry_hung_mounts(self) -> bool:
        """Clear the hung mounts that no longer block a worker. Return True if there were any."""
        before = set(mounts.hung)
        mounts.clear_hung_mounts()
        self._blocked = {at: child for at, child in self._blocked.items() if not child.has_exited}
        mounts.hung.update(self._blocked)
        return bool(before - mounts.hung)

    def cpu_time(self) -> float:
        """Return the seconds of CPU that the present worker has used."""
        return self._child.cpu_time() if self._child else 0

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def _exchange(self, child: Child, request: ScanRequest, subject: str) -> ScanReply:
        request.hung_mounts.extend(map(os.fsencode, mounts.hung))
        answer = child.ask(request.SerializeToString(), subject, DEADLINE_SECONDS, is_work=True)
        reply = ScanReply.FromString(answer)
        for point in set(map(os.fsdecode, reply.hung_mounts)) - mounts.hung:
            self._blocked[point] = child
            mounts.hung.add(point)
        return reply
