"""Remembers the variables of jobs that were seen running, and expires them.

A terminal keeps its variables when the scripts that set them change. Its jobs must not hide that
change, so their variables are used to distinguish them from newer jobs.
"""

import re
import time
from collections.abc import Iterable, Mapping

from gpufleet_agent.system import processes
from gpufleet_agent.system.paths import folders_in
from gpufleet_proto import paths
from gpufleet_proto.facts_pb2 import Environment, VariableSource
from gpufleet_proto.scan_pb2 import KnownEnvironment
from gpufleet_proto.variables import JOB_LIFETIME_DAYS, UNKNOWABLE

MAX_JOBS = 3
MAX_FORMER_SCRIPTS = 8
DAY_SECONDS = 24 * 3600


def learn(known: KnownEnvironment, running: Iterable[VariableSource]) -> bool:
    """Keep the jobs with a library path not seen before. Return True if there are any."""
    name = processes.LIBRARY_PATH
    seen = {job.variables[name] for job in known.processes}
    distinct = {
        job.variables[name]: job
        for job in running
        if job.variables.get(name)
        and not any(_predates(job, known.scripts, former) for former in known.former_scripts)
    }
    # With more of them than are kept, each would push another out at every scan.
    new = [distinct[path] for path in sorted(distinct)[:MAX_JOBS] if path not in seen]
    for job in new:
        known.processes.append(job)
        known.processes[-1].seen_at = _today()
    del known.processes[:-MAX_JOBS]
    return bool(new)


def renew(known: KnownEnvironment, running: Iterable[VariableSource]) -> bool:
    """Give today's date to the jobs that are running again. Return True if a date changed."""
    name, today = processes.LIBRARY_PATH, _today()
    in_use = {job.variables.get(name) for job in running}
    due = [job for job in known.processes if job.variables[name] in in_use and job.seen_at < today]
    for job in due:
        job.seen_at = today
    return bool(due)


def expire(known: KnownEnvironment) -> bool:
    """Drop expired jobs and former scripts. Return True if a job was dropped."""
    count, today = len(known.processes), _today()
    for sources in (known.processes, known.former_scripts):
        for index, source in reversed(list(enumerate(sources))):
            # An earlier release kept no date, and a clock may have been ahead.
            if not 0 < source.seen_at <= today:
                source.seen_at = min(_day_of(known.last_running) or today, today)
            if today - source.seen_at > JOB_LIFETIME_DAYS * DAY_SECONDS:
                del sources[index]
    return len(known.processes) < count


def forget_if_scripts_changed(environment: Environment, known: KnownEnvironment) -> None:
    """Drop past jobs from `environment` and `known` if activation now sets other variables."""
    scripts = _after_activation(environment)
    if known.HasField("scripts") and known.scripts != scripts:
        known.former_scripts.append(known.scripts)
        known.former_scripts[-1].seen_at = _today()
        del known.former_scripts[:-MAX_FORMER_SCRIPTS]
        del known.processes[:]
        sources = environment.variable_sources
        del sources[sum(source.kind != VariableSource.PROCESS for source in sources) :]
    known.scripts.CopyFrom(scripts)


def _after_activation(environment: Environment) -> VariableSource:
    merged = VariableSource(kind=VariableSource.ACTIVATION)
    for source in environment.variable_sources:
        if source.kind in (VariableSource.LOGIN, VariableSource.ACTIVATION):
            merged.variables.update(source.variables)
            for name in source.unset:
                merged.variables.pop(name, None)
            # A line that has only moved is no change.
            merged.doubts.extend(re.sub(r"^line \d+ of ", "", doubt) for doubt in source.doubts)
    if processes.LIBRARY_PATH != "PATH":
        merged.variables.pop("PATH", None)
    return merged


def _predates(job: VariableSource, scripts: VariableSource, former: VariableSource) -> bool:
    """Return True if the job lacks some of what changed from the former scripts to these."""
    for name in {*scripts.variables, *former.variables} - {processes.LIBRARY_PATH}:
        value = scripts.variables.get(name)
        is_new = value != former.variables.get(name) and UNKNOWABLE not in (value or "")
        if is_new and job.variables.get(name) != value:
            return True
    in_job, new, old = (_library_folders(source.variables) for source in (job, scripts, former))
    was_reordered = [f for f in new if f in old] != [f for f in old if f in new]
    changed = {*new, *old} if was_reordered else {*new} ^ {*old}
    return [f for f in in_job if f in changed] != [f for f in new if f in changed]


def _library_folders(values: Mapping[str, str]) -> list[str]:
    folders = folders_in(values.get(processes.LIBRARY_PATH, ""))
    return list(dict.fromkeys(map(paths.key, folders)))


def _today() -> int:
    return _day_of(int(time.time()))


def _day_of(timestamp: int) -> int:
    """Round down to midnight UTC. A finer date would change the Snapshot with every job."""
    return timestamp - timestamp % DAY_SECONDS
