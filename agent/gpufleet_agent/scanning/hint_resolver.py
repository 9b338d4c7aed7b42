"""Finds the environment that each running Python uses."""

import os
from collections.abc import Callable, Container, Iterator

from gpufleet_agent import layouts
from gpufleet_agent.locators.walk import is_excluded
from gpufleet_agent.scanning.scope import Scope
from gpufleet_agent.scanning.worker_client import WorkerClient
from gpufleet_agent.system import accounts
from gpufleet_agent.system.processes.base import PythonProcess
from gpufleet_proto.scan_pb2 import ScanRequest


class HintResolver:
    """Resolving a process's hint needs a worker, so the result is kept while the process runs."""

    def __init__(
        self,
        scope: Scope,
        workers: WorkerClient,
        subjects: Container[str],
        add_subject: Callable[[str, int], None],
    ) -> None:
        self._scope, self._workers = scope, workers
        self._subjects, self._add_subject = subjects, add_subject
        self._paths: dict[str, str | None] = {}
        self._running: set[str] = set()
        self._unanswered: set[str] = set()

    def resolve(
        self, pythons: list[PythonProcess], environments: Container[str]
    ) -> Iterator[tuple[PythonProcess, str]]:
        """Yield each Python that is in the scope, with its path. `environments` need no worker."""
        self._running = {python.hint for python in pythons}
        for python in sorted(pythons, key=lambda python: python.uid):
            prefix = _prefix_of(python.hint)
            if path := prefix if prefix in environments else self._ask(python.hint, python.uid):
                yield python, path

    def forget_ended(self) -> None:
        """Forget the hints of processes that have ended, and those to be asked about again."""
        resolved, self._unanswered = self._running - self._unanswered, set()
        self._paths = {
            hint: path
            for hint, path in self._paths.items()
            if hint in resolved and (path is None or path in self._subjects)
        }

    def _ask(self, hint: str, uid: int) -> str | None:
        if is_excluded(hint, self._scope.exclude):
            return None
        if hint not in self._paths:
            self._paths[hint] = None
            # Under fixed paths nothing new is wanted, so the running worker will do.
            run_as_uid = accounts.own_uid() if self._scope.paths else uid
            request = ScanRequest(find=ScanRequest.Find(hints=[hint]))
            reply = self._workers.ask(run_as_uid, hint, request)
            if reply.error or reply.hung_mounts:
                self._unanswered.add(hint)
            for candidate in reply.candidates:
                if candidate.path in self._subjects or self._scope.covers(candidate.path):
                    self._add_subject(candidate.path, candidate.uid)
                    self._paths[hint] = candidate.path
        path = self._paths[hint]
        return path if path in self._subjects else None


def _prefix_of(hint: str) -> str:
    if not layouts.is_interpreter(hint):
        return hint
    folder = os.path.dirname(hint)
    return os.path.dirname(folder) if os.path.basename(folder) in ("bin", "Scripts") else folder
