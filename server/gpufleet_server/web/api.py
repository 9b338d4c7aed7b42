"""/api/v1: the read-only commands' JSON over HTTP, from the methods that serve gRPC."""

import copy
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NoReturn, cast
from urllib.parse import urlencode

import grpc
from flask import Response, request
from google.protobuf.message import Message
from werkzeug import exceptions

from gpufleet_proto.as_json import json_pieces
from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.queries import alerts, listings
from gpufleet_server.rpc.fleet_service import FleetService
from gpufleet_server.store.credentials import READERS
from gpufleet_server.web.access import API_PREFIX, bearer_token
from gpufleet_server.web.api_parameters import ENDPOINTS, MAX_ITEMS, Endpoint
from gpufleet_server.web.http_server import THREADS
from gpufleet_server.web.spool import spooled

# The other threads are left for the page, scrapes and health checks.
MAX_AT_ONCE = THREADS // 2
# A longer answer is sent as it is read, so a failure can only cut it short.
MAX_BUFFERED_ITEMS = 100
# The methods whose replies can be counted and paged without being read.
_LISTED: dict[str, Callable[[Fleet, Any], Sequence[Message]]] = {
    "ListHosts": listings.host_summaries,
    "ListVerdicts": listings.verdicts,
    "ListAlerts": alerts.selected,
}
_ROOT = f"{API_PREFIX}v1/"
_ERRORS: dict[grpc.StatusCode, type[exceptions.HTTPException]] = {
    grpc.StatusCode.UNAUTHENTICATED: exceptions.Unauthorized,
    grpc.StatusCode.PERMISSION_DENIED: exceptions.Forbidden,
    grpc.StatusCode.RESOURCE_EXHAUSTED: exceptions.TooManyRequests,
}

log = logging.getLogger(__name__)


class _Context:
    """The HTTP request, as the part of a gRPC context that the Authoriser uses."""

    def __init__(self) -> None:
        if not (header := request.headers.get("Authorization")):
            raise exceptions.Unauthorized(
                "This takes a token. Make one with `gpufleet token create --role viewer`, "
                "and send it as `Authorization: Bearer TOKEN`."
            )
        self._secret = ""
        with suppress(InputError):
            self._secret = decode_token(bearer_token(header)).secret

    def invocation_metadata(self) -> list[tuple[str, str]]:
        return [("authorization", f"Bearer {self._secret}")]

    def peer(self) -> str:
        return f"http:{request.remote_addr}:0"

    def abort(self, code: grpc.StatusCode, why: str) -> NoReturn:
        if code == grpc.StatusCode.INVALID_ARGUMENT:
            raise InputError(why)
        raise _ERRORS.get(code, exceptions.ServiceUnavailable)(f"The server refuses: {why}")


class Api:
    def __init__(self, service: FleetService) -> None:
        self._service, self._places = service, threading.BoundedSemaphore(MAX_AT_ONCE)

    def respond(self) -> Response | None:
        """Answer every request under /api/, errors included, in JSON. Leave the rest alone."""
        if not request.path.startswith(API_PREFIX):
            return None
        try:
            return self._answer()
        except InputError as error:
            return _json({"error": str(error)}, 400)
        except exceptions.HTTPException as error:
            response = _json({"error": error.description}, error.code or 500)
            response.allow.update(getattr(error, "valid_methods", ()))
            return response
        except Exception:
            log.exception("The API failed")
            return _json({"error": "This is a bug in gpufleet; see the server's log."}, 500)

    def _answer(self) -> Response:
        context = cast(grpc.ServicerContext, _Context())
        # Before anything is parsed. Each method then asks for its own roles.
        with self._service.guard.admitting(context, "Api", READERS, None):
            pass
        if not (endpoint := ENDPOINTS.get(request.path.removeprefix(_ROOT))):
            known = ", ".join(ENDPOINTS)
            raise exceptions.NotFound(f"There is no such endpoint. Under {_ROOT} are: {known}.")
        if request.method not in ("GET", "HEAD"):
            raise exceptions.MethodNotAllowed(["GET", "HEAD"], "The API only reads. Use GET.")

        if not self._places.acquire(blocking=False):
            raise exceptions.TooManyRequests(f"It answers {MAX_AT_ONCE} at once. Try again.")
        with ExitStack() as held:
            held.callback(self._places.release)
            flags = endpoint.parse(request.args.to_dict(flat=False))
            offset, size = flags.pop("offset", 0), flags.pop(endpoint.size, endpoint.default_limit)
            if endpoint.default_limit:
                # One more shows whether there is a next page.
                flags["limit"] = offset + size + 1
            ask = partial(self._ask, context, held)
            response = _page(endpoint, endpoint.answer(ask, **flags), offset, size)
            if response.is_streamed:
                response.call_on_close(held.pop_all().close)
            return response

    def _ask(
        self, context: grpc.ServicerContext, held: ExitStack, method: str, message: Message
    ) -> Any:
        """Return a method's replies. Those of a stream are read only as they are sent."""
        if listed := _LISTED.get(method):
            with self._service.guard.admitting(context, method, READERS, message):
                return listed(self._service.fleet, message)
        reply = getattr(self._service, method)(message, context)
        if isinstance(reply, Iterator):
            return held.enter_context(spooled(reply))
        # A copy, as over gRPC: the server may keep a message, and an answer may add to it.
        return [copy.deepcopy(reply)]


def _page(endpoint: Endpoint, answer: dict[str, Any], offset: int, size: int | None) -> Response:
    """Cut the answer's lists. Paging goes in headers, so that the body stays the command's."""
    lists = {key: answer[key] for key in endpoint.lists if key in answer}
    total = max(map(len, lists.values()))
    if not size and total - offset > MAX_ITEMS:
        name = endpoint.size.replace("_", "-")
        raise InputError(f"There are over {MAX_ITEMS:,} items. Add {name}=1000, or a filter.")
    end = offset + (size or MAX_ITEMS)
    content = answer | {key: items[offset:end] for key, items in lists.items()}
    response = _json(content, is_long=min(total, end) - offset > MAX_BUFFERED_ITEMS)
    if not endpoint.default_limit:
        response.headers["X-Total-Count"] = str(total)
    if end < total:
        query = urlencode({**request.args.to_dict(flat=False), "offset": end}, doseq=True)
        response.headers["Link"] = f'<{request.path}?{query}>; rel="next"'
    return response


def _json(content: dict[str, Any], status: int = 200, *, is_long: bool = False) -> Response:
    pieces = json_pieces(content)
    return Response(pieces if is_long else "".join(pieces), status, content_type="application/json")
