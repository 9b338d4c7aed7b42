"""The demo lab's past two months of GPU-hours."""

import random

from gpufleet_cli.demo import gpus, roles
from gpufleet_common.usage_meter import DAY, UNKNOWN_USER
from gpufleet_proto.agent_pb2 import UsageRecord
from gpufleet_proto.facts_pb2 import Gpu, Snapshot

# Enough for the whole of last month on any day.
DAYS = 62

_WEEKEND = (2, 3)  # 1970 began on a Thursday.
# The share of a day for which a host is on, where that is not all of it.
_TIME_ON = {roles.LAPTOP: 0.4, roles.SWITCHED_OFF: 0.45, roles.WINDOWS: 0.7}


def past_usage(snapshot: Snapshot, number: int, now: float) -> list[UsageRecord]:
    """Return a record for each day up to now, with quiet weekends and a rush before a deadline."""
    rng, today = random.Random(number), int(now // DAY)
    users = sorted({environment.owner for environment in snapshot.environments})
    popularity, outage = rng.uniform(0.35, 0.8), rng.randrange(5, 4 * DAYS)
    records = []
    for age in range(DAYS, -1, -1):
        day = today - age
        if outage <= age < outage + 3 or (number == roles.UNPLUGGED and 20 <= age < 29):
            continue
        seconds = min(now - day * DAY, DAY) * _TIME_ON.get(number, 1)
        demand = popularity * (0.55 if day % 7 in _WEEKEND else 1) * (1.5 if 9 < age < 20 else 1)
        record = UsageRecord(run=f"simulated-{day}", day=day)
        for gpu in snapshot.gpus:
            in_use = seconds * min(demand * rng.uniform(0.6, 1.3), 1)
            _add_day(record, gpu, rng.choice(users), seconds, in_use)
        records.append(record)
    return records


def _add_day(record: UsageRecord, gpu: Gpu, user: str, seconds: float, in_use: float) -> None:
    resting, limit = gpus.BY_NAME[gpu.name].watts
    # Some people leave notebooks open.
    held = in_use * random.Random(user).choice([0.04, 0.08, 0.15, 0.25, 0.55])
    record.sums.add(
        uuid=gpu.uuid,
        user=UNKNOWN_USER if gpu.driver_model == "wddm" else user,
        busy_seconds=in_use - held,
        held_seconds=held,
        joules=(in_use - held) * 0.85 * limit + held * 2 * resting,
    )
    free = seconds - in_use
    record.sums.add(uuid=gpu.uuid, free_seconds=free, joules=free * resting)
