"""Who may call what, and failures as gRPC statuses."""

import inspect
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from urllib.parse import unquote

import grpc
from grpc import StatusCode
from sqlalchemy.exc import DBAPIError, TimeoutError

from gpufleet_common.work import Cancelled
from gpufleet_proto.errors import InputError
from gpufleet_server.metrics.server_metrics import ServerMetrics
from gpufleet_server.rpc.credential_cache import CredentialCache
from gpufleet_server.rpc.rate_limits import Limits, OverLimitError
from gpufleet_server.security.refusals import RefusalLog, refusal_reason
from gpufleet_server.store import credentials
from gpufleet_server.store.credentials import Caller
from gpufleet_server.store.database import Database

log = logging.getLogger(__name__)


class RefusalError(Exception):
    def __init__(self, why: str, code: StatusCode = StatusCode.PERMISSION_DENIED) -> None:
        super().__init__(why)
        self.code = code


class Authoriser:
    def __init__(
        self, database: Database, metrics: ServerMetrics, credential_cache: CredentialCache
    ) -> None:
        self._cache, self._refusals = credential_cache, RefusalLog()
        self._database, self._metrics, self._limits = database, metrics, Limits()

    @contextmanager
    def admitting(
        self, context: grpc.ServicerContext, method: str, roles: Sequence[str], request: object
    ) -> Iterator[Caller]:
        started, code, why = time.monotonic(), StatusCode.UNKNOWN, ""
        try:
            cached = self._cache.caller(_secret_in(context), request) if "agent" in roles else None
            with (
                nullcontext(cached) if cached else self.confirmed(context, roles) as caller,
                self._limits.within(caller),
            ):
                yield caller
            code = StatusCode.OK
        except RefusalError as error:
            code, why = error.code, str(error)
        except OverLimitError as error:
            code, why = StatusCode.RESOURCE_EXHAUSTED, str(error)
        except InputError as error:
            code, why = StatusCode.INVALID_ARGUMENT, str(error)
        except (DBAPIError, TimeoutError) as error:
            if isinstance(error, TimeoutError):
                log.error("No connection to the database came free: %s", error)
            code, why = StatusCode.UNAVAILABLE, "its database is failing; see the server's log"
        except (GeneratorExit, Cancelled):
            code = StatusCode.CANCELLED
            raise
        finally:
            self._metrics.count_call(method, code.name, time.monotonic() - started)
        if code != StatusCode.OK:
            # A status travels in a header, which has little room.
            context.abort(code, why[:1000])

    @contextmanager
    def confirmed(self, context: grpc.ServicerContext, roles: Sequence[str]) -> Iterator[Caller]:
        """Yield the caller as the database has it now. It goes inside `admitting`."""
        secret, asked_at = _secret_in(context), time.monotonic()
        caller = self._caller(secret, roles, context)
        with self._cache.caching(secret, caller, asked_at):
            yield caller

    def _caller(self, secret: str, roles: Sequence[str], context: grpc.ServicerContext) -> Caller:
        with self._database.autocommit() as connection:
            caller = credentials.caller_by_secret(connection, secret)
        if why := refusal_reason(caller, roles):
            what = {"join": "a join", "agent": "an agent"}.get(roles[0], "a command")
            # A peer is written like ipv4:192.0.2.7:51000.
            client = unquote(context.peer()).partition(":")[2].rpartition(":")[0]
            self._refusals.note(what, client, caller, f"{why}.")
        if not caller:
            raise RefusalError(
                "it does not know this token. Make a new one with `gpufleet token create`.",
                StatusCode.UNAUTHENTICATED,
            )
        if caller.state != "active":
            raise no_longer_valid(caller, caller.state)
        if caller.role not in roles:
            raise RefusalError(
                f"this takes a token of role {' or '.join(roles)}, not {caller.role}. "
                f"Make one with `gpufleet token create --role {roles[0]}`."
            )
        return caller


def _secret_in(context: grpc.ServicerContext) -> str:
    metadata = context.invocation_metadata()
    header = next((value for key, value in metadata if key == "authorization"), "")
    return str(header).removeprefix("Bearer ")


def no_longer_valid(caller: Caller, state: str) -> RefusalError:
    if caller.host:
        what = "this host is retired" if caller.host.retired_at else "its credential is revoked"
        return RefusalError(f"{what}. To join as a new host, give the agent a new join token.")
    return RefusalError(
        f"this token is {state}. Make a new one with `gpufleet token create --role {caller.role}`."
    )


def for_roles(*roles: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a method of (request, Caller) into an RPC for these roles, using `self.guard`."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        def unary(service: Any, request: Any, context: grpc.ServicerContext) -> Any:
            with service.guard.admitting(context, method.__name__, roles, request) as caller:
                return method(service, request, caller)

        def streaming(service: Any, request: Any, context: grpc.ServicerContext) -> Any:
            with service.guard.admitting(context, method.__name__, roles, request) as caller:
                yield from method(service, request, caller)

        return streaming if inspect.isgeneratorfunction(method) else unary

    return decorate
