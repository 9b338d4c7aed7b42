"""Where a job can run now."""

from gpufleet_cli.render.console import Printer, status
from gpufleet_cli.render.verdicts import show_limits
from gpufleet_proto.fleet_pb2 import FindReply, Vacancy
from gpufleet_proto.text import counted

_NO_CAUSE = ("undetermined", "not-stack")
# Any other reason is the cause of a verdict.
_REASONS = {
    "busy": "busy",
    "offline": "on hosts that are off or silent",
    "too-little-memory": "with too little memory free",
    "too-few-on-host": "on hosts with too few",
    "no-reading": "whose load or memory is not known",
    "hardware-fault": "with a hardware fault",
    "driver-stuck": "in need of a reset",
    "no-gpu": "missing or closed to programs",
    "mig": "split by MIG",
    "undetermined": "where it could not be judged",
}


def show_free_gpus(found: FindReply, memory_bytes: int) -> None:
    page = Printer()
    all_are_too_small = 0 < found.most_memory_bytes < memory_bytes
    if found.judged:
        page.line(f"For {' and '.join(found.judged)}:")
    if found.gpus:
        page.table(
            ["Status", "Host", "GPU", "Free", "Driver", "Note", "CUDA_VISIBLE_DEVICES"],
            (
                [
                    status(one.status),
                    one.host,
                    one.gpu,
                    f"{one.free_bytes / 2**30:.1f} of {one.memory_bytes / 2**30:.0f} GiB"
                    if one.memory_bytes
                    else "not known",
                    one.driver_version,
                    _note(one),
                    one.uuid,
                ]
                for one in found.gpus
            ),
            dispensable=["Driver"],
        )
    elif all_are_too_small:
        page.line(
            f"No GPU has {_gibibytes(memory_bytes)} of memory. "
            f"The largest has {_gibibytes(found.most_memory_bytes)}."
        )
    else:
        page.line("No GPU fits." if found.left_out else "No host with such a GPU has reported.")
    if more := found.total - len(found.gpus):
        page.line(f"And {more:,} more; raise --limit to see them.")
    by_count = sorted(found.left_out.items(), key=lambda pair: (-pair[1], pair[0]))
    reasons = [
        f"{count:,} {_REASONS.get(why, f'where it fails ({why})')}" for why, count in by_count
    ]
    if reasons:
        page.line(f"{counted(sum(found.left_out.values()), 'GPU')} left out: {', '.join(reasons)}.")
    for doubt in found.doubts:
        page.line(status("unknown"), f": {doubt}")
    show_limits(page, found.not_judged, found.assumed)
    if not found.gpus and found.example.findings and not all_are_too_small:
        outcome = "could not be judged" if found.example.status == "unknown" else "fails"
        page.line()
        page.line(f"Where it {outcome}, as on a {found.example.gpu}:")
        page.finding(found.example.findings[0])


def _note(vacancy: Vacancy) -> str:
    causes = [found.cause for found in vacancy.findings if found.cause not in _NO_CAUSE]
    notes = [found.summary for found in vacancy.findings if found.cause == "not-stack"]
    return ", ".join([*causes, *notes, *["asleep"] * vacancy.asleep])


def _gibibytes(count: int) -> str:
    return f"{round(count / 2**30, 2):,g} GiB"
