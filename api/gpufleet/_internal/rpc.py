"""Calls to the server, for the commands that ask about the fleet."""

import errno
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sized
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from gpufleet._internal.inputs.text_files import read_text
from gpufleet._internal.progress import progress
from gpufleet._internal.settings import config_dir, default_dir
from gpufleet_common.connection import ServerConnection, auth_metadata
from gpufleet_common.work import CALL_ID, Cancelled, Work
from gpufleet_proto.errors import InputError, ServerError
from gpufleet_proto.fleet_pb2 import DESCRIPTOR, BatchRequest, ProgressReply, ProgressRequest
from gpufleet_proto.fleet_pb2_grpc import FleetServiceStub
from gpufleet_proto.tokens import decode_token

# A call has no deadline for as long as it advances.
STALL_SECONDS = 300
_POLL_SECONDS = 0.5
_POLL_TIMEOUT_SECONDS = 2
_METHODS = DESCRIPTOR.services_by_name["FleetService"].methods_by_name

_Convert = Callable[[Any], Any]


def _same(reply: Any) -> Any:
    return reply


def login_file() -> Path:
    return config_dir() / "token"


def ask(
    token_text: str | None, method: str, request: Message, convert: _Convert = _same
) -> list[Any]:
    """Make a call for a command: show its progress, and end it if no one would read the answer."""
    with progress("Waiting for the server") as work:
        work.is_wanted = _is_output_read
        return call(token_text, method, request, work, convert)


def call(
    token_text: str | None,
    method: str,
    request: Message,
    work: Work | None = None,
    convert: _Convert = _same,
) -> list[Any]:
    """Call a FleetService method, and return its replies: one, or all that it streams.

    Each goes through `convert` as it arrives, while the server makes the next.
    """
    token = decode_token(token_text or _saved_token())
    metadata = (*auth_metadata(token), (CALL_ID, os.urandom(8).hex()))
    described = _METHODS[method]
    # Closing the connection, as after Ctrl-C, cancels the call.
    with closing(ServerConnection(token)) as connection, connection.calling() as channel:
        stub = FleetServiceStub(channel)
        follow = partial(
            _followed, partial(stub.Progress, metadata=metadata), work or Work(), convert
        )
        if not described.server_streaming:
            future = getattr(stub, method).future(request, metadata=metadata)
            return follow(future, lambda: [future.result()])
        parse = GetMessageClass(described.output_type).FromString
        wrapped = BatchRequest(method=method, request=request.SerializeToString())
        batches = stub.InBatches(wrapped, metadata=metadata)
        try:
            return follow(batches, lambda: (parse(r) for batch in batches for r in batch.replies))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                raise
        # An older server has no batches.
        stream = getattr(stub, method)(request, metadata=metadata)
        return follow(stream, lambda: stream)


def _followed(
    ask_progress: Callable[..., ProgressReply],
    work: Work,
    convert: _Convert,
    running: Any,
    receive: Callable[[], Iterable[Any]],
) -> list[Any]:
    """Receive a running call's replies, while a _Watch follows it."""
    replies: list[Any] = []
    watch = _Watch(running, ask_progress, replies, work)
    watch.start()
    try:
        replies.extend(map(convert, receive()))
    except (grpc.RpcError, grpc.FutureCancelledError):
        if watch.failure:
            raise watch.failure from None
        raise
    finally:
        watch.ended.set()
    return replies


class _Watch(threading.Thread):
    """Follows a call's progress, and cancels the call if it stalled or is no longer wanted."""

    def __init__(
        self, running: Any, ask_progress: Callable[..., ProgressReply], replies: Sized, work: Work
    ) -> None:
        super().__init__(daemon=True)
        self._running, self._ask_progress = running, ask_progress
        self._replies, self._work = replies, work
        self.ended = threading.Event()
        self.failure: Exception | None = None

    def run(self) -> None:
        reply, reached, stalled = ProgressReply(), (0, 0), 0.0
        while not (self.failure or self.ended.wait(_POLL_SECONDS)):
            started = time.monotonic()
            # An older server has no such method, and a closed channel raises ValueError.
            with suppress(grpc.RpcError, ValueError):
                reply = self._ask_progress(ProgressRequest(), _POLL_TIMEOUT_SECONDS)
            before, reached = reached, (reply.steps, len(self._replies))
            # Not by the clock alone, which also runs while this process is suspended.
            waited = _POLL_SECONDS + min(time.monotonic() - started, _POLL_TIMEOUT_SECONDS)
            stalled = stalled + waited if reached == before else 0
            if stalled >= STALL_SECONDS:
                self.failure = ServerError(
                    f"The server made no progress in {STALL_SECONDS} s. See its log."
                )
            try:
                if reply.text or not self._replies:
                    self._work.step(reply.text)
                else:
                    self._work.step("Received {} entries", len(self._replies))
            except Cancelled:
                self.failure = BrokenPipeError(errno.EPIPE, "No one reads the answer")
        self._running.cancel()


def _is_output_read() -> bool:
    """Return False if standard output is a pipe whose reader has gone. Windows cannot tell."""
    if sys.platform == "win32":
        return True
    output = select.poll()
    output.register(1, 0)
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in output.poll(0))


def _saved_token() -> str:
    """Return the token that `gpufleet login` saved, or else the one that `gpufleet up` did."""
    for path in (login_file(), default_dir("server") / "admin.token"):
        if os.access(path, os.R_OK):
            return read_text(str(path))
    raise InputError(
        "No token is set. On the server run `gpufleet token create --role viewer`; "
        "then set GPUFLEET_TOKEN, or run `gpufleet login`."
    )
