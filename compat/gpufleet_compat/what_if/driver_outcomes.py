"""Judges a Snapshot with every driver: once for each interval in which no decision differs."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from gpufleet_compat.catalogue.driver_sweep import ANY_DRIVER, DriverSweep
from gpufleet_compat.diff.snapshots import JudgedSnapshot, at_rest
from gpufleet_compat.host_gpu import HostGpu, host_gpus, id_of
from gpufleet_compat.judge.cache_key import without_environments
from gpufleet_compat.judge.environment import EnvironmentJudge
from gpufleet_compat.judge.snapshot import gpus_listed_alone, judge_gpu, unlisted_environments
from gpufleet_compat.judge.stack import host_findings
from gpufleet_compat.model.status import WORKING
from gpufleet_compat.what_if.driver_edits import change_driver, upgrade_cdi_specs
from gpufleet_compat.what_if.edits import differences, left_broken, not_judged
from gpufleet_proto.facts_pb2 import ContainerRuntime, Snapshot
from gpufleet_proto.images import every_environment
from gpufleet_proto.verdicts_pb2 import Verdict


class Outcome(NamedTuple):
    """What the drivers from `first` up to the next outcome's do. Its text has ANY_DRIVER."""

    first: str
    # Those that change, each with `was`. Their evidence and fixes are not to be shown.
    verdicts: list[Verdict]
    # These rule no branch out: where the driver has failed, the one that mends most is wanted.
    left_broken: list[Verdict]
    not_judged: dict[str, str]
    working_count: int
    driver_fails: bool


class Replayed:
    """A Snapshot whose environments' imports are replayed once, for any driver."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot = at_rest(snapshot)
        environments = every_environment(snapshot)
        self._judges = [EnvironmentJudge(snapshot.system, one) for one in environments]
        # What the rules find with the present driver, without looking at it, holds for any.
        self.gpus = [replace(gpu, results={}) for gpu in host_gpus(snapshot)]

    def judged_on(self, gpus: Sequence[HostGpu]) -> JudgedSnapshot:
        verdicts = [verdict for judge in self._judges for verdict in judge.verdicts(gpus)]
        shown = on_gpus = list(map(judge_gpu, gpus))
        if unlisted := unlisted_environments(self.snapshot):
            shown = [judge_gpu(gpu, unlisted) for gpu in gpus]
        alone = [shown[index] for index in sorted(gpus_listed_alone(shown, verdicts))]
        judged = JudgedSnapshot(self.snapshot)
        # In place of what it would work out on first use.
        vars(judged).update(verdicts=alone + verdicts, gpu_verdicts=on_gpus)
        return judged


class OtherDrivers:
    """What installing each driver in `edited` would change, compared with `before`."""

    def __init__(self, before: JudgedSnapshot, edited: Replayed, module: str = "") -> None:
        self._before, self._edited, self._sweep = before, edited, DriverSweep()
        self._runtime = edited.snapshot.container_runtime
        host = without_environments(edited.snapshot)
        old = host.driver.library_version if host.gpus else None
        change_driver(host, ANY_DRIVER, module)
        gpus = host_gpus(host)
        are_same = list(map(_identity, gpus)) == list(map(_identity, edited.gpus))
        known = [now.results for now in edited.gpus] if are_same else [{} for _ in gpus]
        self._gpus = [
            HostGpu(host, after.gpu, self._sweep, old, results)
            for after, results in zip(gpus, known, strict=True)
        ]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return list(self._outcomes(self._runtime))

    @property
    def with_new_cdi_specs(self) -> list[Outcome]:
        """Every upgrade outdates a CDI spec, so that speaks against no branch."""
        if all(spec.is_regenerated for spec in self._runtime.cdi_specs):
            return self.outcomes
        runtime = deepcopy(self._runtime)
        for spec in runtime.cdi_specs:
            spec.is_regenerated = True
        return list(self._outcomes(runtime))

    def _outcomes(self, runtime: ContainerRuntime) -> Iterator[Outcome]:
        host = self._gpus[0]
        for first in self._sweep:
            if runtime.cdi_specs:
                host.snapshot.container_runtime.CopyFrom(runtime)
                if host.snapshot.gpus:
                    upgrade_cdi_specs(host)
            after = self._edited.judged_on(self._gpus)
            working = sum(verdict.status in WORKING for verdict in after.verdicts)
            changed = differences(self._before, after)
            left, fails = left_broken(self._before, after, changed), fails_to_drive(self._gpus)
            yield Outcome(first, changed, left, not_judged(after), working, fails)


def _identity(host_gpu: HostGpu) -> tuple[str, str | None] | None:
    return (id_of(host_gpu.gpu), host_gpu.capability) if host_gpu.gpu else None


def naming(driver: str, reasons: Mapping[str, str]) -> dict[str, str]:
    """Return an outcome's `not_judged` for one of its drivers."""
    return {path: reason.replace(ANY_DRIVER, driver) for path, reason in reasons.items()}


def fails_to_drive(gpus: Sequence[HostGpu]) -> bool:
    """Return True if the driver cannot run one of the GPUs. A card's own fault does not count."""
    return any(
        finding.cause.startswith("driver-") and finding.cause != "driver-stuck"
        for host_gpu in gpus
        for finding in host_findings(host_gpu)
    )
