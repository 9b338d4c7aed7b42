"""Authenticates agents' routine calls with no query, from the cached rows of hosts.

A query for each would be most of the server's work. Whenever the cache could be behind, or the
call is not routine, the database is asked after all.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import func, select

from gpufleet_proto.agent_pb2 import CountUsageRequest, HeartbeatRequest
from gpufleet_server.fleet.row_cache import HostRowCache
from gpufleet_server.ingest import heartbeats
from gpufleet_server.security import host_identity
from gpufleet_server.store.credentials import Caller, hashed
from gpufleet_server.store.database import Database
from gpufleet_server.store.hosts import HostRow
from gpufleet_server.store.tables import credentials

REFRESH_SECONDS = 2
# A revoked agent's heartbeats and GPU-hours, but never its reports, may be accepted for this long.
MAX_AGE_SECONDS = 10
# In place of the request, for a place in the queue. In its turn, the database is asked.
UNREAD_REPORT = object()

_REVOKED = select(func.count(credentials.c.revoked_at), func.max(credentials.c.revoked_at))


class CredentialCache:
    def __init__(self, database: Database, row_cache: HostRowCache) -> None:
        self._database, self._row_cache = database, row_cache
        # By the secret's hash: who it is, their host's id, and when their last call ended.
        self._known: dict[bytes, tuple[Caller, str, float]] = {}
        self._revoked: tuple[object, ...] = ()
        self._as_of = self._cleared_at = -float("inf")

    def refresh(self) -> None:
        started = time.monotonic()
        with self._database.autocommit() as connection:
            revoked = tuple(connection.execute(_REVOKED).one())
        if revoked != self._revoked:
            self._revoked, self._known, self._cleared_at = revoked, {}, time.monotonic()
        self._row_cache.refresh()
        self._as_of = started

    @contextmanager
    def caching(self, secret: str, caller: Caller, asked_at: float) -> Iterator[None]:
        """Wrap a call whose credential was read as active after `asked_at`, and then cache that."""
        known, key = self._known, hashed(secret)
        known.pop(key, None)
        try:
            yield
        finally:
            # If some credential has been revoked meanwhile, `known` is no longer in use.
            if caller.host and caller.uses != 0 and asked_at > self._cleared_at:
                known[key] = replace(caller, host=None), caller.host.id, time.monotonic()

    def caller(self, secret: str, request: object) -> Caller | None:
        known, now = self._known.get(hashed(secret)), time.monotonic()
        if not known or self._database.problem():
            return None
        caller, host_id, last_call = known
        # The cache is recent, and was made after whatever the agent's last call wrote.
        if not last_call < self._as_of > now - MAX_AGE_SECONDS:
            return None
        entry = self._row_cache.entry(host_id)
        host = entry and entry.row
        return replace(caller, host=host) if host and _is_routine(host, request) else None


def _is_routine(host: HostRow, request: object) -> bool:
    if isinstance(request, HeartbeatRequest):
        is_news = host.digest != request.digest or heartbeats.affects_alerts(host, request)
        return not is_news and host_identity.is_same_boot(host, request.origin)
    if isinstance(request, CountUsageRequest):
        return host_identity.is_same_boot(host, request.origin)
    return request is UNREAD_REPORT
