"""Prints the GPUs on which a job can run now."""

from rich.text import Text

from gpufleet_cli.render.console import Printer, status
from gpufleet_cli.render.verdicts import show_limits
from gpufleet_proto.fleet_pb2 import FindReply, Vacancy
from gpufleet_proto.text import counted

_NO_CAUSE = ("undetermined", "not-stack")
# Any other reason is the cause of a verdict.
_REASONS = {
    "busy": "busy",
    "offline": "on hosts that are off or silent",
    "too-little-memory": "with too little memory",
    "too-few-on-host": "on hosts with too few",
    "no-reading": "whose load or memory is not known",
    "hardware-fault": "with a hardware fault",
    "driver-stuck": "in need of a reset",
    "no-gpu": "missing or closed to programs",
    "mig": "split by MIG",
    "undetermined": "where it could not be judged",
}


def show_free_gpus(reply: FindReply, memory_bytes: int) -> None:
    out = Printer()
    all_are_too_small = 0 < reply.most_memory_bytes < memory_bytes
    if reply.judged:
        out.line(f"For {' and '.join(reply.judged)}:")
    if reply.gpus:
        headings = ["Status", "Host", "GPU", "Free", "Driver", "Note", "CUDA_VISIBLE_DEVICES"]
        out.table(headings, map(_row, reply.gpus), dispensable=["Driver"])
    elif all_are_too_small:
        out.line(
            f"No GPU has {_gibibytes(memory_bytes)} of memory. "
            f"The largest has {_gibibytes(reply.most_memory_bytes)}."
        )
    else:
        out.line("No GPU fits." if reply.left_out else "No host with such a GPU has reported.")
    if more := reply.total - len(reply.gpus):
        out.line(f"And {more:,} more; raise --limit to see them.")
    by_count = sorted(reply.left_out.items(), key=lambda pair: (-pair[1], pair[0]))
    reasons = [
        f"{count:,} {_REASONS.get(why, f'where it fails ({why})')}" for why, count in by_count
    ]
    if reasons:
        out.line(f"{counted(sum(reply.left_out.values()), 'GPU')} left out: {', '.join(reasons)}.")
    for doubt in reply.doubts:
        out.line(status("unknown"), f": {doubt}")
    show_limits(out, reply.not_judged, reply.assumed)
    if not reply.gpus and reply.example.findings and not all_are_too_small:
        outcome = "could not be judged" if reply.example.status == "unknown" else "fails"
        out.line()
        out.line(f"Where it {outcome}, as on a {reply.example.gpu}:")
        out.finding(reply.example.findings[0])


def _row(gpu: Vacancy) -> list[str | Text]:
    memory = f"{gpu.free_bytes / 2**30:.1f} of {gpu.memory_bytes / 2**30:.0f} GiB"
    free = memory if gpu.memory_bytes else "not known"
    notes = [finding.cause for finding in gpu.findings if finding.cause not in _NO_CAUSE]
    notes += [finding.summary for finding in gpu.findings if finding.cause == "not-stack"]
    if gpu.asleep:
        notes.append("asleep")
    note = ", ".join(notes)
    return [status(gpu.status), gpu.host, gpu.gpu, free, gpu.driver_version, note, gpu.uuid]


def _gibibytes(count: int) -> str:
    return f"{round(count / 2**30, 2):,g} GiB"
