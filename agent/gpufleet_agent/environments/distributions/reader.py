"""Reads an environment's distributions, within limits of time and size."""

from collections.abc import Sequence
from contextlib import suppress

from gpufleet_agent.environments.distributions.deadline import Deadline, TooSlowError
from gpufleet_agent.environments.distributions.inventory import Inventory
from gpufleet_agent.environments.distributions.records import Record
from gpufleet_agent.environments.distributions.selection import Selection
from gpufleet_agent.environments.distributions.survey import Survey
from gpufleet_agent.environments.sites import SiteFolder
from gpufleet_agent.system import files, paths
from gpufleet_proto.facts_pb2 import (
    CompiledModule,
    Distribution,
    Site,
)

MAX_BYTES = 384 << 10
MAX_DISTRIBUTIONS = 200


def links_gpu_libraries(sites: Sequence[SiteFolder], python: str) -> bool:
    """Return whether any distribution's compiled code uses a GPU. Raises OSError if too slow."""
    deadline = Deadline()
    with files.recording():
        inventory = Inventory([site.slashed_path for site in sites], python)
        for record in inventory.records:
            try:
                deadline.check()
            except TooSlowError as error:
                raise OSError(str(error)) from None
            with suppress(OSError):
                if Survey(record, inventory).uses_gpu:
                    return True
    _watch_unfinished(inventory)
    return False


def read_distributions(sites: Sequence[SiteFolder], python: str, host_root: str) -> None:
    """Fill in each site's `distributions`. `python` is "3.11"."""
    in_order = sorted(sites, key=lambda site: site.facts.role)
    # An installer changes the site folder, which is watched. These thousands of files are not.
    with files.recording():
        selection = Selection(in_order, python, host_root)
        problems = {site: files.reason(error) for site, error in selection.inventory.errors.items()}
        try:
            listed = selection.read()
        except TooSlowError as error:
            listed = []
            problems |= {s.slashed_path: str(error) for s in sites if s.facts.role == Site.OWN}
    _watch_unfinished(selection.inventory)
    for path in selection.links.libraries:
        files.record_fingerprint(path)
    by_path = {site.slashed_path: site.facts for site in sites}
    for count, (record, facts) in enumerate(_within_limits(listed)):
        if count < MAX_DISTRIBUTIONS:
            by_path[record.site].distributions.append(facts)
            _watch(facts)
        else:
            problems[record.site] = f"it has over {MAX_DISTRIBUTIONS} distributions to report"
    for path, site in by_path.items():
        probe = files.unreadable(problems[path]) if path in problems else files.read()
        site.distributions_probe.CopyFrom(probe)


def _within_limits(listed: list[tuple[Record, Distribution]]) -> list[tuple[Record, Distribution]]:
    """Drop the modules of the largest distributions until all fit, and mark those unread."""
    excess = sum(facts.ByteSize() for _, facts in listed) - MAX_BYTES
    for _, facts in sorted(listed, key=lambda pair: -pair[1].ByteSize()):
        if excess > 0:
            excess -= facts.ByteSize()
            del facts.modules[:], facts.package.requires[:]
            reason = f"the environment's distributions take more than {MAX_BYTES >> 10} KiB"
            facts.probe.CopyFrom(files.unreadable(reason))
            excess += facts.ByteSize()
    return listed


def _watch(facts: Distribution) -> None:
    """Watch the few files that someone may mend by hand."""
    for path in (file.path for file in facts.altered_files):
        files.record_fingerprint(path)
    for missing in facts.missing_imports:
        files.record_fingerprint(missing.path)
    for module in [m for m in facts.modules if m.use != CompiledModule.ON_DEMAND][:4]:
        files.record_fingerprint(module.library.path)


def _watch_unfinished(inventory: Inventory) -> None:
    """Watch the records that an installer is still writing: pip writes RECORD last."""
    for record in inventory.records:
        if record.folder.endswith(".dist-info") and not record.has_file_list:
            files.record_fingerprint(paths.tidy(record.folder))
