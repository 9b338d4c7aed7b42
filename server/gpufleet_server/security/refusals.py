"""Why a token is refused, and a log of refusals that a client cannot flood."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence

from gpufleet_proto.text import printable
from gpufleet_server.store.credentials import Caller

SECONDS_BETWEEN_LINES = 60

log = logging.getLogger(__name__)


def refusal_reason(caller: Caller | None, roles: Sequence[str]) -> str | None:
    """Return why this credential is refused for these roles, or None if it is accepted."""
    if not caller:
        return "its token is not one of this server's"
    if caller.host and caller.host.retired_at:
        return f"the host of {caller.actor} is retired"
    if caller.state != "active":
        return f"{caller.actor} is {caller.state}"
    if caller.role not in roles:
        return f"{caller.actor} has the role {caller.role}, not {' or '.join(roles)}"
    return None


class RefusalLog:
    """Logs one refusal a minute for each token. Missing and unknown tokens count as one."""

    def __init__(self) -> None:
        self._due: dict[tuple[str, int | None], float] = {}
        self._left_out: Counter[tuple[str, int | None]] = Counter()
        self._lock = threading.Lock()

    def note(self, what: str, client: str, caller: Caller | None, why: str) -> None:
        key, now = (what, caller.id if caller else None), time.monotonic()
        with self._lock:
            if now < self._due.get(key, now):
                self._left_out[key] += 1
                return
            self._due[key] = now + SECONDS_BETWEEN_LINES
            left_out = self._left_out.pop(key, 0)
        more = f" {left_out} more since the last such line." if left_out else ""
        host = f" ({caller.host.label})" if caller and caller.host else ""
        log.warning("%s", printable(f"Refused {what} from {client}{host}: {why}{more}"))
