"""The packages that someone wants to run, as a new environment on any host."""

from collections.abc import Sequence

from gpufleet_compat.described.description import version_of
from gpufleet_compat.described.environment import install
from gpufleet_compat.described.files import READ
from gpufleet_compat.described.packages import Wanted, parse_packages
from gpufleet_compat.described.resolve import Resolver
from gpufleet_compat.judge import judge
from gpufleet_compat.machine import Machine
from gpufleet_compat.versions import agree, older
from gpufleet_compat.vocabulary import rank
from gpufleet_proto.errors import InputError
from gpufleet_proto.facts_pb2 import Environment, Site
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.stacks.platforms import Platform


class Job:
    """Raises InputError for packages that pip could not install, or that cannot be judged."""

    def __init__(self, packages: Sequence[str], python: str) -> None:
        self._packages = list(packages)
        self._python = version_of("python", python) if python else None
        self._environments: dict[str, Environment] = {}
        choices = self._resolver("linux").choices()
        if packages and not choices:
            raise InputError("None of those packages is TensorFlow, PyTorch or JAX. Name one.")
        self.releases = [f"{one.framework} {one.version}" for one in choices]
        for choice, release in zip(choices, self.releases, strict=True):
            if not choice.row:
                raise InputError(f"{choice.doubt}, so where it runs cannot be told.")
            self._require_wheel(release, choice.row.pythons)

    def verdicts_on(self, platform: Platform) -> dict[str, Verdict]:
        """The worst on each GPU, by its id."""
        snapshot = platform.snapshot()
        if self._packages:
            snapshot.environments.append(self._environment(Machine(snapshot, None).os))
        best_first = sorted(judge(snapshot), key=lambda one: -rank(one.status))
        return {verdict.gpu_id: verdict for verdict in best_first}

    def _require_wheel(self, release: str, pythons: Sequence[str]) -> None:
        python = self._python
        if python and pythons and (older(python, pythons[0]) or older(pythons[-1], python)):
            raise InputError(
                f"pip has no {release} for Python {python}. "
                f"Its wheels are for Python {pythons[0]} to {pythons[-1]}."
            )

    def _resolver(self, os: str) -> Resolver:
        wanted: dict[str, Wanted] = {}
        # Without a Python, a lock file's conditions cannot choose between its pins.
        is_decided = self._python or not any(";" in line for line in self._packages)
        for one in parse_packages(self._packages, os, self._python):
            earlier = wanted[one.name].version if one.name in wanted and is_decided else ""
            if earlier and one.version and not agree(earlier, one.version):
                raise InputError(
                    f"{one.name} is asked for as {earlier} and as {one.version}. Keep one."
                )
            if not earlier or one.version:
                wanted[one.name] = one
        return Resolver(wanted, os, self._python)

    def _environment(self, os: str) -> Environment:
        if os not in self._environments:
            resolver = self._resolver(os)
            built = Environment(path="/new", kind="venv", probe=READ, python_version=self._python)
            site = built.sites.add(path="/new/site-packages", role=Site.OWN)
            install(built, site, resolver.choices(), resolver.wanted, os)
            self._environments[os] = built
        return self._environments[os]
