"""The commands' calls that are being answered: how far each has come, and stopping it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import grpc

from gpufleet_common.work import CALL_ID, Cancelled, Work

_Rpc = Callable[..., Any]


class RunningCalls:
    def __init__(self) -> None:
        self._work: dict[tuple[object, object], Work] = {}

    def work_named_in(self, context: grpc.ServicerContext) -> Work | None:
        """Return the work of the call that has the same token and id."""
        return self._work.get(_key_of(context))

    @contextmanager
    def running(self, context: grpc.ServicerContext) -> Iterator[Work]:
        key = _key_of(context)
        work = self._work[key] = Work(context.is_active)
        try:
            with suppress(Cancelled):
                yield work
                return
            context.abort(grpc.StatusCode.CANCELLED, "The call was cancelled.")
        finally:
            self._work.pop(key, None)


def watched(rpc: _Rpc) -> _Rpc:
    """Let an RPC's caller follow and cancel it, using `self.calls`. HTTP watches its own."""

    def unary(service: Any, request: Any, context: Any) -> Any:
        if not isinstance(context, grpc.ServicerContext):
            return rpc(service, request, context)
        with service.calls.running(context) as work, work.running():
            return rpc(service, request, context)

    def streaming(service: Any, request: Any, context: Any) -> Iterator[Any]:
        if not isinstance(context, grpc.ServicerContext):
            yield from rpc(service, request, context)
            return
        with (
            service.calls.running(context) as work,
            closing(rpc(service, request, context)) as replies,
        ):
            # gRPC abandons a cancelled stream, and any thread may then close it. So the work is
            # set in a context of its own, and not in this thread's.
            own = work.context()
            while (reply := own.run(next, replies, None)) is not None:
                yield reply

    return streaming if inspect.isgeneratorfunction(rpc) else unary


def _key_of(context: grpc.ServicerContext) -> tuple[object, object]:
    metadata = dict(context.invocation_metadata())
    return metadata.get("authorization"), metadata.get(CALL_ID)
