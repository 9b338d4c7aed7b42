"""Judges a job's environment with the job's own variables, on the hardware as it is now."""

import os
from typing import NamedTuple

from gpufleet_agent import layouts
from gpufleet_agent.hardware.gpus import read_gpus
from gpufleet_agent.hardware.host import read_host
from gpufleet_agent.system import accounts, files, mounts
from gpufleet_cli.run.cache import cached
from gpufleet_cli.run.jobs import Job
from gpufleet_proto.facts_pb2 import Snapshot, VariableSource
from gpufleet_proto.variables import SEARCH_PATHS, UNKNOWABLE, is_allowed
from gpufleet_proto.verdicts_pb2 import Verdict


class Machine(NamedTuple):
    root: str
    facts: Snapshot


class Judged(NamedTuple):
    path: str
    verdicts: list[Verdict]
    # The folders that Python would import from, in order.
    sites: list[str]
    # The frameworks and distributions that each add-on was seen to import.
    imports: dict[str, list[str]]


def read_machine(root: str) -> Machine:
    """Read the GPUs and the driver. No file shows that a card has failed, so none is cached."""
    hardware, host = read_gpus(root), read_host(root)
    host.ClearField("disks")
    facts = Snapshot(host=host, gpus_probe=hardware.probe, gpus=hardware.gpus)
    facts.driver.CopyFrom(hardware.driver)
    return Machine(root, facts)


def judge_job(job: Job, machine: Machine) -> Judged:
    path, variables = layouts.environment_of_interpreter(job.interpreter), _variables(job)
    home = job.variables.get("HOME", "") if os.name == "posix" else ""
    home = files.printable_path(home or os.path.expanduser("~"))

    def compute() -> tuple[list[bytes], list[str], dict[str, list[str]]]:
        _, verdicts, sites, imports = _judge(path, variables, home, machine, activated=False)
        return [verdict.SerializeToString() for verdict in verdicts], sites, imports

    hardware = machine.facts.SerializeToString(deterministic=True)
    key = path, sorted(variables.items()), home, machine.root, hardware
    # This way round, since fingerprints are recorded only in the thread that asks for them.
    verdicts, sites, imports = mounts.skipping_hung_mounts(lambda: cached(key, compute))
    return Judged(path, list(map(Verdict.FromString, verdicts)), sites, imports)


def judge_after_activation(job: Job, judged: Judged, machine: Machine) -> Judged:
    variables = {name: files.printable_path(value) for name, value in job.variables.items()}
    home = files.printable_path(os.path.expanduser("~"))
    return _judge(judged.path, variables | _variables(job), home, machine, activated=True)


def _variables(job: Job) -> dict[str, str]:
    """Return the variables that a verdict can depend on, with relative folders made absolute."""
    variables = {name: value for name, value in job.variables.items() if is_allowed(name)}
    for name in variables.keys() & SEARCH_PATHS:
        variables[name] = os.pathsep.join(
            entry
            if not entry or os.path.isabs(entry.strip('"')) or UNKNOWABLE in entry
            else os.path.normpath(os.path.join(job.folder, entry))
            for entry in variables[name].split(os.pathsep)
        )
    return {name: files.printable_path(value) for name, value in variables.items()}


def _judge(
    path: str, variables: dict[str, str], home: str, machine: Machine, *, activated: bool
) -> Judged:
    from gpufleet_agent.libraries.system import read_system
    from gpufleet_agent.scanning.environment_reader import read_environment
    from gpufleet_compat.judge.snapshot import judge
    from gpufleet_compat.model import launches

    caller = accounts.account_of(accounts.own_uid())
    caller.is_caller, caller.home, caller.host_root = True, home, machine.root
    caller.variables.update(variables)
    environment = read_environment(path, caller, [], is_named=True)
    if not environment:
        raise OSError(f"{path} is not laid out as a Python environment")
    environment.owner = caller.name
    if not activated:
        own = [s for s in environment.variable_sources if s.kind == VariableSource.LOGIN]
        del environment.variable_sources[len(own) :]
    snapshot = Snapshot(system=read_system(machine.root), environments=[environment])
    snapshot.MergeFrom(machine.facts)
    snapshot.environments_probe.CopyFrom(files.read())
    sites = launches.Imports(environment, launches.activated(environment)).sites
    verdicts = [verdict for verdict in judge(snapshot) if verdict.framework or verdict.environment]
    listed = (each for site in reversed(sites) for each in site.distributions)
    imports = {each.package.name: [*each.frameworks, *each.imports] for each in listed}
    return Judged(path, verdicts, [site.path for site in sites], imports)
