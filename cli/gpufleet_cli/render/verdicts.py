"""Verdicts: a table to take in at a glance, then what is wrong and how to mend it."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence

from gpufleet_cli.render.console import Printer, plain, status
from gpufleet_cli.render.output import ago
from gpufleet_common.gpu_packages import ANY_TITLE
from gpufleet_compat.host_gpu import HostGpu, capability_of, name_of
from gpufleet_proto.facts_pb2 import Gpu, Snapshot
from gpufleet_proto.text import counted
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

_MAX_GAPS = 5
_MAX_NOT_JUDGED = 20
_TITLES = {"cuda": "CUDA", "cudnn": "cuDNN", "python": "Python"}
_ROLES = {"fatal": "What ended the program", "side-issue": "Also wrong", "notice": "Harmless"}


def show_machine(
    snapshot: Snapshot,
    verdicts: Sequence[Verdict],
    next_boot: Sequence[Finding],
    *,
    narrowed: bool = False,
) -> None:
    page = Printer()
    parts = [
        _hardware(snapshot),
        *(f"CUDA toolkit {one.version or 'at ' + one.path}" for one in snapshot.system.toolkits),
    ]
    page.line(plain(snapshot.host.name, "bold"), f": {'; '.join(parts)}")
    page.line()
    if not snapshot.environments:
        page.line(f"No environment with {ANY_TITLE} was found.")
        if narrowed:
            page.line("Poetry, pipenv and conda keep theirs elsewhere: try with no path.")
    if any(verdict.environment or verdict.status != "cpu-only" for verdict in verdicts):
        verdict_table(page, verdicts)
        verdict_details(page, verdicts)
    if next_boot:
        page.line()
        page.line(plain("Before you restart", "bold red"))
        page.findings(next_boot)
    if gaps := snapshot.not_scanned:
        page.line()
        page.line(plain("Not scanned", "bold"))
        for gap in gaps[:_MAX_GAPS]:
            page.line(f"{gap.path}: {gap.reason}", indent=2)
        if len(gaps) > _MAX_GAPS:
            page.line(f"and {len(gaps) - _MAX_GAPS} more, which --json lists", indent=2)


def _hardware(snapshot: Snapshot) -> str:
    driver = snapshot.driver
    ceiling = f" (runs CUDA up to {driver.max_cuda_version})" if driver.max_cuda_version else ""
    no_gpus = (
        "no NVIDIA GPU" if HostGpu(snapshot, None).has_no_gpu else "its GPUs could not be listed"
    )
    gpus = gpu_list(snapshot.gpus, with_capability=True) or no_gpus
    return f"{gpus}; driver {driver.library_version}{ceiling}" if driver.library_version else gpus


def show_described(verdicts: Sequence[Verdict], machine: Snapshot | None) -> None:
    """`machine` is this machine, if its GPUs and driver were used."""
    page = Printer()
    if machine:
        page.line(f"Using this machine's hardware: {_hardware(machine)}.")
        page.line()
    for verdict, gpus in _alike(verdicts):
        if machine:
            place = f"on {gpus or 'this machine'}"
        elif "gpu" in verdict.assumed:
            place = "on a GPU that is assumed to suit it"
        else:
            place = f"on {verdict.gpu}" if verdict.gpu else "with no GPU"
        subject = _framework(verdict) or (
            "the stack" if verdict.status == "unknown" else "the driver"
        )
        page.line(status(verdict.status), f": {subject} {place}")
        page.findings(verdict.findings)
        # Naming what would suit a build that can never run here would only mislead.
        if verdict.would_work and not any(
            one.cause.startswith("gpu-too") for one in verdict.findings
        ):
            page.line("It takes:", indent=2)
            for key in sorted(verdict.would_work, key=lambda key: (key != "driver", key)):
                page.line(f"{_TITLES.get(key, key):<7} {verdict.would_work[key]}", indent=4)
        page.line()
    show_limits(page, verdicts[0].not_judged, verdicts[0].assumed)


def show_limits(page: Printer, not_judged: Sequence[str], assumed: Sequence[str]) -> None:
    """Say what an answer leaves out, and what it takes for granted."""
    if not_judged:
        more = len(not_judged) - _MAX_NOT_JUDGED
        rest = f", and {more:,} more, which --json lists" if more > 0 else ""
        page.line(f"Not judged: {', '.join(not_judged[:_MAX_NOT_JUDGED])}{rest}.")
    if left_open := [item for item in assumed if not item.endswith(".")]:
        page.line(plain(f"Not given, and assumed to be suitable: {', '.join(left_open)}.", "dim"))
    for sentence in (item for item in assumed if item.endswith(".")):
        page.line(plain(f"Assumed: {sentence}", "dim"))


def show_fleet_verdicts(verdicts: Sequence[Verdict], *, in_full: bool) -> None:
    page = Printer()
    if not verdicts:
        page.line("Nothing matches." if in_full else "No workstation has reported yet.")
        return
    verdict_table(page, verdicts, with_host=True)
    if in_full:
        verdict_details(page, verdicts, with_host=True)
    elif any(verdict.findings for verdict in verdicts):
        page.line()
        page.line(
            "For the evidence and the fixes, add --status broken, --host NAME or --owner USER."
        )


def show_log_findings(findings: Sequence[Finding]) -> None:
    page = Printer()
    if not findings:
        page.line(
            "Nothing in this log is a known sign of a GPU stack's failure. Try: gpufleet check"
        )
    for role, title in _ROLES.items():
        if group := [finding for finding in findings if finding.role == role]:
            is_first = group[0] is findings[0]
            page.line(
                plain("What is wrong" if is_first and role == "side-issue" else title, "bold")
            )
            for finding in group:
                finding.ClearField("symptom")
            page.findings(group)
            page.line()


def gpu_list(gpus: Iterable[Gpu], *, with_capability: bool = False) -> str:
    def label(gpu: Gpu) -> str:
        capability = capability_of(gpu) if with_capability else None
        return _short(name_of(gpu)) + (f" (compute capability {capability})" if capability else "")

    return _tally(map(label, gpus))


def verdict_table(page: Printer, verdicts: Sequence[Verdict], *, with_host: bool = False) -> None:
    in_environments = [verdict for verdict in verdicts if verdict.environment]
    several_owners = with_host or len({verdict.owner for verdict in in_environments}) > 1
    has_gpu_alone = len(in_environments) < len(verdicts)
    several_gpus = with_host or len({verdict.gpu for verdict in verdicts}) > 1 or has_gpu_alone
    no_environment = "(GPU and driver)" if in_environments else ""
    page.table(
        [
            "Status",
            "Was",
            "Host",
            "Environment",
            "Owner",
            "Framework",
            "GPU",
            "CUDA",
            "cuDNN",
            "Why",
            "Last run",
        ],
        (
            [
                status(one.status),
                one.was,
                one.host if with_host else "",
                (one.environment_name if with_host else _from_home(one.environment))
                or no_environment,
                one.owner if several_owners else "",
                _framework(one),
                gpus if several_gpus else "",
                one.cuda_version,
                one.cudnn_version,
                _why(one),
                ago(one.last_running) if one.last_running else "",
            ]
            for one, gpus in _alike(verdicts)
        ),
        dispensable=["Last run", "cuDNN", "CUDA", "GPU", "Was"],
    )


def verdict_details(page: Printer, verdicts: Sequence[Verdict], *, with_host: bool = False) -> None:
    """A finding that is the host's, and so the same for every environment, is given once."""
    shown: set[tuple[str, bytes]] = set()
    for verdict, gpus in _alike(verdicts):
        news = [
            one for one in verdict.findings if (verdict.host, one.SerializeToString()) not in shown
        ]
        if not news:
            continue
        shown |= {(verdict.host, one.SerializeToString()) for one in news}
        place = [verdict.host if with_host else "", verdict.environment, _framework(verdict), gpus]
        page.line()
        page.line(status(verdict.status), plain(f"  {', '.join(filter(None, place))}", "bold"))
        page.findings(news)


def _alike(verdicts: Sequence[Verdict]) -> list[tuple[Verdict, str]]:
    """One row for GPUs of one model that fare the same."""
    groups: dict[tuple[str, ...], list[Verdict]] = {}
    for one in verdicts:
        key = (one.host, one.environment, one.framework, one.gpu, one.status, one.was, _why(one))
        groups.setdefault(key, []).append(one)
    return [
        (group[0], _tally(_short(one.gpu) for one in group if one.gpu)) for group in groups.values()
    ]


def _tally(names: Iterable[str]) -> str:
    return ", ".join(
        name if count == 1 else f"{count} x {name}" for name, count in Counter(names).items()
    )


def _short(gpu_name: str) -> str:
    return (
        gpu_name.removeprefix("NVIDIA ").removeprefix("GeForce ")
        if "GPU (10de" not in gpu_name
        else gpu_name
    )


def _framework(verdict: Verdict) -> str:
    return f"{verdict.framework} {verdict.version}".strip()


def _why(verdict: Verdict) -> str:
    if verdict.status == "ok":
        return counted(len(verdict.findings), "note") if verdict.findings else ""
    cause = verdict.findings[0].cause
    return f"{cause}?" if verdict.status == "unknown" and cause != "undetermined" else cause


def _from_home(path: str) -> str:
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if path.startswith(f"{home}/") else path
