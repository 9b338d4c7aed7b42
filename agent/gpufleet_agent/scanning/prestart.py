"""Starts a worker early, so that its imports overlap with its parent's."""

import atexit

from gpufleet_agent.system.child_process import Child

_WORKER = "gpufleet_agent.scanning.worker"
_waiting: list[Child] = []


def start_worker() -> None:
    _waiting.append(Child(_WORKER, {}))
    atexit.register(_waiting[-1].close)


def new_worker() -> Child:
    return _waiting.pop() if _waiting else Child(_WORKER, {})
