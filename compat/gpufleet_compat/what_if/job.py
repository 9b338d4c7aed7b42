"""The packages that someone wants to run, as a new environment on any host."""

import re
from functools import lru_cache
from typing import NamedTuple

from gpufleet_compat.described.description import Description, version_of
from gpufleet_compat.described.facts.synthetic import READ
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.notices import (
    ANY_FRAMEWORK,
    add_findings,
    findings_on_list,
    findings_on_open_versions,
)
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.snapshot import snapshot_of
from gpufleet_compat.described.stack_verdicts import findings_on_image
from gpufleet_compat.frameworks import FRAMEWORKS
from gpufleet_compat.frameworks.images import Image, image_named
from gpufleet_compat.frameworks.run_time_builds import RUN_TIME_BUILDS
from gpufleet_compat.host_gpu import HostGpu, id_of
from gpufleet_compat.judge.snapshot import judge
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Probe, Site, Snapshot
from gpufleet_proto.fleet_pb2 import FindRequest
from gpufleet_proto.verdicts_pb2 import Verdict

_PATH = "/new"


class Outcome(NamedTuple):
    """A job's verdict on one GPU."""

    status: str
    # Empty if it would run.
    cause: str
    serialised: bytes

    def verdict(self) -> Verdict:
        return Verdict.FromString(self.serialised)


class Job:
    """A list of packages to place. Raises InputError if it cannot be installed or judged."""

    def __init__(self, lines: PackageLines, python: str) -> None:
        self._lines = lines
        self._python = version_of("python", python) if python else None
        self._image = image_named(lines.base_image) if lines.base_image else None
        self._environments: dict[str, Environment] = {}
        if python and not lines:
            raise InputError("A Python is judged only with packages. Name the job's framework.")
        installation = resolve(lines, "linux", self._python, is_new=True)
        if lines and not installation.builds:
            raise InputError(
                f"None of those packages is {ANY_FRAMEWORK}, so where they run cannot "
                "be told. Name one."
            )
        installation.require_installable()
        self.releases = [f"{build.framework} {build.version}" for build in installation.builds]
        for build in installation.builds:
            if not build.row and not build.from_conda:
                raise InputError(f"{build.doubt}, so where it runs cannot be told.")
        self.not_judged, self.doubts = installation.not_judged, installation.doubts
        self.assumed = ["python"] if lines and not installation.python else []
        self.assumed += installation.assumed
        names = [addon.name for addon in installation.addons if addon.version]
        if any(re.fullmatch(row.distribution, name) for row in RUN_TIME_BUILDS for name in names):
            self.assumed.append("compilers")
        self._gaps = list(findings_on_list(installation))
        self._installation = installation

    def verdicts_on(self, host: Snapshot) -> dict[str, Verdict]:
        """Return the worst verdict on each GPU, by its id."""
        snapshot = Snapshot.FromString(host.SerializeToString())
        # The host's own environments have no bearing on a new one.
        snapshot.ClearField("environments")
        snapshot.ClearField("environments_probe")
        if not self._image:
            snapshot.ClearField("container_runtime")
        if self._lines:
            snapshot.environments.append(self._environment(HostGpu(snapshot, None).os))
        verdicts = self._in_image(snapshot, self._image) if self._image else judge(snapshot)
        for verdict in verdicts:
            if verdict.framework in FRAMEWORKS and verdict.status in WORKING:
                left_open = findings_on_open_versions(self._installation, verdict.framework)
                add_findings(verdict, list(left_open))
        best_first = sorted(verdicts, key=lambda verdict: -rank(verdict.status))
        return {verdict.gpu_id: verdict for verdict in best_first}

    def _in_image(self, snapshot: Snapshot, image: Image) -> list[Verdict]:
        """Judge with the image's libraries in place of the host's."""
        if HostGpu(snapshot, None).os == "windows":
            detail = "A Linux image on a Windows host is not judged."
            unread = Environment(path=_PATH, probe=Probe(state=Probe.UNREADABLE, detail=detail))
            snapshot.environments[0].CopyFrom(unread)
            return judge(snapshot)
        inside = Description(cuda=image.cuda, cudnn=image.cudnn, image=image)
        system = snapshot_of(inside, self._installation, "").system
        system.default_folders[:] = [folder.path for folder in system.folders]
        snapshot.system.CopyFrom(system)
        verdicts = judge(snapshot)
        for verdict in verdicts:
            add_findings(verdict, list(findings_on_image(image, verdict)))
        return verdicts

    def with_gaps(self, verdict: Verdict) -> Verdict:
        """Return a copy of a verdict with the findings on the package list added."""
        whole = Verdict.FromString(verdict.SerializeToString())
        add_findings(whole, self._gaps)
        return whole

    def _environment(self, os: str) -> Environment:
        if os not in self._environments:
            try:
                self._environments[os] = self._installed_on(os)
            except InputError as error:
                # Do not fail the query: the list is valid for the Linux hosts.
                unread = Probe(state=Probe.UNREADABLE, detail=str(error))
                self._environments[os] = Environment(path=_PATH, probe=unread)
        return self._environments[os]

    def _installed_on(self, os: str) -> Environment:
        installation = resolve(self._lines, os, self._python, is_new=True)
        installation.require_installable()
        if not installation.builds:
            raise InputError(f"The list installs no framework on {os.title()}.")
        env = Environment(path=_PATH, kind="venv", probe=READ, python_version=installation.python)
        installation.apply_to(env, env.sites.add(path=f"{_PATH}/site-packages", role=Site.OWN))
        return env


def outcomes_on(request: bytes, host: Snapshot) -> dict[str, Outcome]:
    """Judge the job of a serialised FindRequest on each GPU. It may run in a worker process."""
    # No program can have the whole of a card that MIG has split.
    split = {id_of(gpu) for gpu in host.gpus if gpu.mig_enabled}
    return {
        gpu_id: Outcome(v.status, _cause(v, gpu_id in split), v.SerializeToString())
        for gpu_id, v in _job_of(request).verdicts_on(host).items()
    }


@lru_cache(maxsize=4)
def _job_of(serialised: bytes) -> Job:
    request = FindRequest.FromString(serialised)
    return Job(PackageLines.of(request), request.python)


def _cause(verdict: Verdict, is_split: bool) -> str:
    if verdict.status in WORKING:
        return "mig" if is_split else ""
    return "undetermined" if verdict.status == "unknown" else verdict.findings[0].cause
