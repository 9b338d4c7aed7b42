"""The base of all channels. A channel only builds and sends; the outbox retries and batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from gpufleet_proto.fleet_pb2 import Alert, Notice
from gpufleet_server.settings import Table

# For a whole call. A mail takes several exchanges, and has twice as long.
TIMEOUT_SECONDS = 10
MAX_RETRY_AFTER_SECONDS = 3600


class DeliveryError(Exception):
    """A failed delivery. Its text is logged and shown, so keep URLs (often secret) out."""

    def __init__(self, text: str, *, retry_after: float = 0, rejects_content: bool = False) -> None:
        super().__init__(text)
        # The seconds that the receiver asks us to wait.
        self.retry_after = min(max(retry_after, 0), MAX_RETRY_AFTER_SECONDS)
        # The receiver works, but rejects this particular message.
        self.rejects_content = rejects_content


class Channel(ABC):
    type: ClassVar[str]
    # Its own keys in the settings file.
    keys: ClassVar[tuple[str, ...]]
    # People read it, so alerts of one topic are gathered into one message.
    takes_digests: ClassVar[bool] = True

    def __init__(self, name: str, table: Table, shared: Mapping[str, Any]) -> None:
        self.name = name
        self.groups = table.texts("groups")
        self.kinds = table.texts("kinds")
        # The recipients of every alert. Each has a queue of its own.
        self.audience = [""]

    def wants(self, alert: Alert) -> bool:
        in_groups = not self.groups or bool({*self.groups} & {*alert.groups})
        return in_groups and (not self.kinds or alert.kind in self.kinds)

    def for_owners(
        self, alert: Alert, rollback: Mapping[str, list[str]]
    ) -> Iterator[tuple[str, Alert]]:
        """Yield each owner who is also notified, with their own view of the alert."""
        return iter(())

    def send_notice(self, recipient: str, notice: Notice) -> None:
        """Send a message that is about no alert, or raise DeliveryError."""
        raise DeliveryError("it is no longer a mail channel")

    @abstractmethod
    def send(
        self, recipient: str, alerts: Sequence[Alert], still_open: Sequence[Alert] = ()
    ) -> None:
        """Send one message, or raise DeliveryError. The recipient "" is the whole audience.

        When `alerts` have ended, `still_open` lists the open alerts on the same hosts.
        """
