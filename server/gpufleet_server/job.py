"""The packages that someone wants to run, as a new environment on any host."""

from collections.abc import Sequence

from gpufleet_compat.described.description import version_of
from gpufleet_compat.described.files import READ
from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.package_lines import PackageLines
from gpufleet_compat.judge import judge
from gpufleet_compat.machine import Machine
from gpufleet_compat.versions import older
from gpufleet_compat.vocabulary import rank
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Site
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.stacks.platforms import Platform


class Job:
    """Raises InputError for packages that pip could not install, or that cannot be judged."""

    def __init__(self, lines: PackageLines, python: str) -> None:
        self._lines = lines
        self._python = version_of("python", python) if python else None
        self._environments: dict[str, Environment] = {}
        if python and not lines:
            raise InputError("A Python is judged only with packages. Name the job's framework.")
        self.on_linux = installation = resolve(lines, "linux", self._python)
        for conflict in installation.conflicts:
            raise InputError(f"pip cannot install these together: {conflict}")
        self.releases = [f"{choice.framework} {choice.version}" for choice in installation.choices]
        for choice, release in zip(installation.choices, self.releases, strict=True):
            if choice.row and not choice.from_conda:
                _require_wheel(release, choice.row.pythons, installation.python)

    def verdicts_on(self, platform: Platform) -> dict[str, Verdict]:
        """The worst on each GPU, by its id."""
        snapshot = platform.snapshot()
        if self.releases:
            snapshot.environments.append(self._environment(Machine(snapshot, None).os))
        best_first = sorted(judge(snapshot), key=lambda verdict: -rank(verdict.status))
        return {verdict.gpu_id: verdict for verdict in best_first}

    def _environment(self, os: str) -> Environment:
        if os not in self._environments:
            built = Environment(path="/new", kind="venv", probe=READ)
            site = built.sites.add(path="/new/site-packages", role=Site.OWN)
            try:
                installation = resolve(self._lines, os, self._python)
            except InputError as error:
                # The list was good for Linux, whose hosts must still be answered for.
                built.probe.state, built.probe.detail = built.probe.UNREADABLE, str(error)
            else:
                built.python_version = installation.python or ""
                installation.apply_to(built, site)
                if not installation.choices:
                    built.probe.state = built.probe.UNREADABLE
                    built.probe.detail = f"The list names no framework for {os.title()}."
            self._environments[os] = built
        return self._environments[os]


def _require_wheel(release: str, pythons: Sequence[str], python: str | None) -> None:
    if python and pythons and (older(python, pythons[0]) or older(pythons[-1], python)):
        raise InputError(
            f"pip has no {release} for Python {python}. "
            f"Its wheels are for Python {pythons[0]} to {pythons[-1]}."
        )
