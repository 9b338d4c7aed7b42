"""A Snapshot that is ready to be reported."""

import time
from collections.abc import Sequence
from copy import deepcopy

from gpufleet_agent.scanning.packed_environments import PackedEnvironment, pack, unpack_into
from gpufleet_proto.digest import digest_of_bytes, snapshot_digest
from gpufleet_proto.facts_pb2 import Snapshot, Transaction
from gpufleet_proto.images import every_environment


class TimedSnapshot:
    """A Snapshot and when it was taken. Its environments may be given `packed` instead."""

    def __init__(
        self,
        snapshot: Snapshot,
        transactions: Sequence[Transaction] = (),
        packed: Sequence[PackedEnvironment] = (),
    ) -> None:
        self.transactions = transactions
        self.wall_time, self.monotonic_time = int(time.time()), time.monotonic()
        self.environments = {
            one.digest: one for one in [*map(pack, every_environment(snapshot)), *packed]
        }
        # The Snapshot without its environments.
        self.rest = deepcopy(snapshot)
        del self.rest.environments[:], self.rest.image_environments[:]
        self.digest = digest_of_bytes(b"".join([snapshot_digest(self.rest), *self.environments]))

    @property
    def snapshot(self) -> Snapshot:
        """Return the whole Snapshot, which takes forty times the memory."""
        snapshot = deepcopy(self.rest)
        unpack_into(snapshot, self.environments.values())
        return snapshot

    def date_by_installers(self, since: float) -> None:
        """Backdate a change made while the agent was off to the last install after `since`."""
        times = [transaction.time for transaction in self.transactions]
        environments = (packed.unpack() for packed in self.environments.values())
        times += [one.last_changed for one in environments if not one.HasField("image")]
        unwatched = [moment for moment in times if since < moment <= self.wall_time]
        self.monotonic_time -= self.wall_time - max(unwatched, default=self.wall_time)
