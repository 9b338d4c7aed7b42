"""The reading child of the moment, started on demand with one account's rights."""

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
        self._uid = -1
        # The child that found each mount to hang.
        self._caught_by: dict[str, Child] = {}

    def ask(self, uid: int, subject: str, request: ScanRequest) -> ScanReply:
        """A child that hangs or dies costs this one answer, which then holds the error."""
        self._on_progress(subject)
        try:
            if not self._child or uid != self._uid:
                self.close()
                self._child, self._uid = new_worker(), uid
                become = ScanRequest(become=self._scope.account(uid))
                become.become.host_root = self._scope.host_root
                if refusal := self._exchange(self._child, become, "starting").error:
                    raise ChildError(refusal)
            return self._exchange(self._child, request, subject)
        except (ChildError, DecodeError, OSError) as error:
            self.close()
            if isinstance(error, ChildHungError):
                mounts.mark_hung_mounts(lambda: True)
            return ScanReply(error=str(error))

    def retry_hung_mounts(self) -> bool:
        """Whether any answers again. One that still holds a child is not given another."""
        before = set(mounts.hung)
        mounts.clear_hung_mounts()
        self._caught_by = {at: one for at, one in self._caught_by.items() if not one.has_exited}
        mounts.hung.update(self._caught_by)
        return bool(before - mounts.hung)

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def _exchange(self, child: Child, request: ScanRequest, subject: str) -> ScanReply:
        request.hung_mounts.extend(map(os.fsencode, mounts.hung))
        answer = child.ask(request.SerializeToString(), subject, DEADLINE_SECONDS)
        reply = ScanReply.FromString(answer)
        for point in set(map(os.fsdecode, reply.hung_mounts)) - mounts.hung:
            self._caught_by[point] = child
            mounts.hung.add(point)
        return reply
