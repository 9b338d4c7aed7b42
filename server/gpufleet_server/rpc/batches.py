"""Sends a stream's replies in batches. A gRPC message costs more than most replies do to make."""

import time
from collections.abc import Iterator
from contextlib import closing

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from gpufleet_proto import fleet_pb2 as pb

BATCH_BYTES = 256 << 10
# A reply that comes this long after the last batch is sent at once, so that progress shows.
BATCH_SECONDS = 0.1

_STREAMS = {
    method.name: GetMessageClass(method.input_type)
    for method in pb.DESCRIPTOR.services_by_name["FleetService"].methods
    if method.server_streaming and method.name != "InBatches"
}


def in_batches(
    service: object, request: pb.BatchRequest, context: grpc.ServicerContext
) -> Iterator[pb.Batch]:
    """Call the method that the request names, which checks the caller's role itself."""
    if request.method not in _STREAMS:
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "No such method streams.")
    try:
        inner = _STREAMS[request.method].FromString(request.request)
    except DecodeError:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"That is no request of {request.method}.")
    batch, size, due = list[bytes](), 0, time.monotonic() + BATCH_SECONDS
    with closing(getattr(service, request.method)(inner, context)) as replies:
        for reply in replies:
            batch.append(reply.SerializeToString())
            size += len(batch[-1])
            if size >= BATCH_BYTES or time.monotonic() >= due:
                yield pb.Batch(replies=batch)
                batch, size, due = [], 0, time.monotonic() + BATCH_SECONDS
    if batch:
        yield pb.Batch(replies=batch)
