"""Prints verdicts: a summary table, then what is wrong and how to fix it."""

import os
from collections.abc import Sequence

from gpufleet_cli.render.console import Printer, plain, status
from gpufleet_cli.render.gpus import count_names, gpu_list
from gpufleet_cli.render.output import ago
from gpufleet_common.gpu_packages import ANY_TITLE
from gpufleet_compat.addon import addon_of
from gpufleet_compat.host_gpu import HostGpu, short_model
from gpufleet_compat.model.status import WORKING, rank
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.images import name_and_path_in
from gpufleet_proto.text import abridged, counted
from gpufleet_proto.verdicts_pb2 import Finding, Verdict

_MAX_GAPS = 5
_MAX_CHECKED = 6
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
    out = Printer()
    kits = [f"CUDA toolkit {kit.version or 'at ' + kit.path}" for kit in snapshot.system.toolkits]
    out.line(plain(snapshot.host.name, "bold"), f": {'; '.join([_hardware(snapshot), *kits])}")
    out.line()
    if not snapshot.environments and not snapshot.image_environments:
        out.line(f"No environment with {ANY_TITLE} was found.")
        if narrowed:
            out.line("Poetry, pipenv and conda keep theirs elsewhere: try with no path.")
    if any(verdict.environment or verdict.status != "cpu-only" for verdict in verdicts):
        verdict_table(out, verdicts)
        verdict_details(out, verdicts)
        _show_checked(out, verdicts)
    if next_boot:
        out.line()
        out.line(plain("Before you restart", "bold red"))
        out.findings(next_boot)
    if gaps := snapshot.not_scanned:
        out.line()
        out.line(plain("Not scanned", "bold"))
        for gap in gaps[:_MAX_GAPS]:
            out.line(f"{gap.path}: {gap.reason}", indent=2)
        if len(gaps) > _MAX_GAPS:
            out.line(f"and {len(gaps) - _MAX_GAPS} more, which --json lists", indent=2)


def _hardware(snapshot: Snapshot) -> str:
    driver = snapshot.driver
    ceiling = f" (runs CUDA up to {driver.max_cuda_version})" if driver.max_cuda_version else ""
    gpus = gpu_list(snapshot.gpus, with_capability=True)
    if not gpus:
        has_no_gpu = HostGpu(snapshot, None).has_no_gpu
        gpus = "no NVIDIA GPU" if has_no_gpu else "its GPUs could not be listed"
    return f"{gpus}; driver {driver.library_version}{ceiling}" if driver.library_version else gpus


def show_described(verdicts: Sequence[Verdict], machine: Snapshot | None) -> None:
    """Print a described stack's verdicts. `machine` is set if this machine's GPUs were used."""
    out = Printer()
    if machine:
        out.line(f"Using this machine's hardware: {_hardware(machine)}.")
        out.line()
    for verdict, gpus in _grouped(verdicts):
        if machine:
            place = f"on {gpus or 'this machine'}"
        elif "gpu" in verdict.assumed:
            place = "on a GPU that is assumed to suit it"
        else:
            place = f"on {verdict.gpu}" if verdict.gpu else "with no GPU"
        fallback = "the stack" if verdict.status == "unknown" else "the driver"
        out.line(status(verdict.status), f": {_framework(verdict) or fallback} {place}")
        out.findings(verdict.findings)
        # Naming what would suit a build that can never run here would only mislead.
        is_wrong_gpu = any(finding.cause.startswith("gpu-too") for finding in verdict.findings)
        if verdict.would_work and not is_wrong_gpu:
            out.line("It takes:", indent=2)
            for key in sorted(verdict.would_work, key=lambda key: (key != "driver", key)):
                out.line(f"{_TITLES.get(key, key):<7} {verdict.would_work[key]}", indent=4)
        out.line()
    show_limits(out, verdicts[0].not_judged, verdicts[0].assumed)


def show_limits(out: Printer, not_judged: Sequence[str], assumed: Sequence[str]) -> None:
    """Print what was not judged, and what was assumed."""
    if not_judged:
        more = len(not_judged) - _MAX_NOT_JUDGED
        rest = f", and {more:,} more, which --json lists" if more > 0 else ""
        out.line(f"Not judged: {', '.join(not_judged[:_MAX_NOT_JUDGED])}{rest}.")
    if left_open := [item for item in assumed if not item.endswith(".")]:
        out.line(plain(f"Not given, and assumed to be suitable: {', '.join(left_open)}.", "dim"))
    for sentence in (item for item in assumed if item.endswith(".")):
        out.line(plain(f"Assumed: {sentence}", "dim"))


def show_fleet_verdicts(verdicts: Sequence[Verdict], *, in_full: bool) -> None:
    out = Printer()
    if not verdicts:
        out.line("Nothing matches." if in_full else "No workstation has reported yet.")
        return
    verdict_table(out, verdicts, with_host=True)
    if in_full:
        verdict_details(out, verdicts, with_host=True)
        _show_checked(out, verdicts, with_host=True)
    elif any(verdict.findings for verdict in verdicts):
        worst = min((verdict.status for verdict in verdicts), key=rank)
        out.line()
        out.line(f"For the evidence and fixes, add --status {worst}, --host NAME or --owner USER.")


def show_log_findings(findings: Sequence[Finding]) -> None:
    out = Printer()
    if not findings:
        out.line(
            "Nothing in this log is a known sign of a GPU stack's failure. Try: gpufleet check"
        )
    for role, title in _ROLES.items():
        if group := [finding for finding in findings if finding.role == role]:
            is_main_issue = role == "side-issue" and group[0] is findings[0]
            out.line(plain("What is wrong" if is_main_issue else title, "bold"))
            for finding in group:
                finding.ClearField("symptom")
            out.findings(group)
            out.line()


def verdict_table(out: Printer, verdicts: Sequence[Verdict], *, with_host: bool = False) -> None:
    in_environments = [verdict for verdict in verdicts if verdict.environment]
    several_owners = with_host or len({verdict.owner for verdict in in_environments}) > 1
    has_gpu_alone = len(in_environments) < len(verdicts)
    several_gpus = with_host or len({verdict.gpu for verdict in verdicts}) > 1 or has_gpu_alone
    no_environment = "(GPU and driver)" if in_environments else ""
    out.table(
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
                status(verdict.status),
                verdict.was,
                verdict.host if with_host else "",
                (verdict.environment_name if with_host else _place(verdict)) or no_environment,
                verdict.owner if several_owners else "",
                _framework(verdict),
                gpus if several_gpus else "",
                verdict.cuda_version,
                verdict.cudnn_version,
                _why(verdict),
                ago(verdict.last_running) if verdict.last_running else "",
            ]
            for verdict, gpus in _grouped(verdicts)
        ),
        dispensable=["Last run", "cuDNN", "CUDA", "GPU", "Was"],
    )


def verdict_details(out: Printer, verdicts: Sequence[Verdict], *, with_host: bool = False) -> None:
    """Print each verdict's findings. One that a host's environments share is printed once."""
    shown: set[tuple[str, bytes]] = set()
    for verdict, gpus in _grouped(verdicts):
        new = [f for f in verdict.findings if (verdict.host, f.SerializeToString()) not in shown]
        if not new:
            continue
        shown |= {(verdict.host, finding.SerializeToString()) for finding in new}
        place = [verdict.host if with_host else "", _in_full(verdict), _framework(verdict), gpus]
        out.line()
        out.line(status(verdict.status), plain(f"  {', '.join(filter(None, place))}", "bold"))
        out.findings(new)


def _show_checked(out: Printer, verdicts: Sequence[Verdict], *, with_host: bool = False) -> None:
    """Print what the verdicts that work cover, by environment."""
    by_place: dict[str, dict[str, None]] = {}
    left_out: dict[str, dict[str, None]] = {}
    for verdict in verdicts:
        if verdict.environment and verdict.status in WORKING:
            place = _place(verdict)
            place = f"{verdict.environment_name} on {verdict.host}" if with_host else place
            names = map(_checked_name, verdict.checked)
            by_place.setdefault(place, {}).update(dict.fromkeys(names))
            for subject in verdict.not_judged:
                left_out.setdefault(subject, {})[verdict.host] = None
    lines = [
        f"Checked in {place}: {abridged(names, _MAX_CHECKED)}."
        for place, names in by_place.items()
        if names
    ]
    if len(lines) > _MAX_CHECKED:
        lines[_MAX_CHECKED:] = ["For what was checked in the others, add --json."]
    lines += [
        f"Not checked on {abridged(hosts, _MAX_CHECKED)}: {what}."
        for what, hosts in left_out.items()
    ]
    if lines:
        out.line()
    for line in lines:
        out.line(plain(line, "dim"))


def _checked_name(line: str) -> str:
    if line.startswith("image: "):
        return line.removeprefix("image: ")
    return line.partition(" ")[0].rstrip(":")


def _grouped(verdicts: Sequence[Verdict]) -> list[tuple[Verdict, str]]:
    """Merge the verdicts of identical GPUs with the same result. Return (verdict, GPU label)."""
    groups: dict[tuple[str, ...], list[Verdict]] = {}
    for verdict in verdicts:
        stack = (verdict.host, verdict.environment, verdict.framework, verdict.gpu)
        groups.setdefault((*stack, verdict.status, verdict.was, _why(verdict)), []).append(verdict)
    return [
        (group[0], count_names(short_model(verdict.gpu) for verdict in group if verdict.gpu))
        for group in groups.values()
    ]


def _framework(verdict: Verdict) -> str:
    return f"{verdict.framework} {verdict.version}".strip()


def _why(verdict: Verdict) -> str:
    if verdict.status == "ok":
        return counted(len(verdict.findings), "note") if verdict.findings else ""
    worst = verdict.findings[0]
    doubt = "?" if verdict.status == "unknown" and worst.cause != "undetermined" else ""
    addon = addon_of(worst, verdict)
    return worst.cause + doubt + (f" ({addon})" if addon else "")


def _place(verdict: Verdict) -> str:
    if not verdict.image:
        return _from_home(verdict.environment)
    return _from_home(verdict.image) if verdict.image[0] == "/" else verdict.environment_name


def _in_full(verdict: Verdict) -> str:
    if not (in_image := name_and_path_in(verdict.environment)):
        return verdict.environment
    users = f" (run by {', '.join(verdict.users)})" if verdict.users else ""
    inside = "" if in_image[1] == "/" else f"{in_image[1]} in "
    return f"{inside}the image {verdict.image}{users}"


def _from_home(path: str) -> str:
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if path.startswith(f"{home}/") else path
