from gpufleet_server.store import snapshots
from gpufleet_server.verdict_cache.cache import CachedJudgedSnapshot


def judged(stored: snapshots.Stored) -> CachedJudgedSnapshot:
    return CachedJudgedSnapshot(stored.report.snapshot)
