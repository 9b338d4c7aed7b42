"""Where a job can run now."""

from gpufleet_cli.render.output import counted
from gpufleet_cli.render.page import Page, status
from gpufleet_proto.fleet_pb2 import FindReply

# Any other reason is the cause of a verdict.
_REASONS = {
    "busy": "busy",
    "offline": "on hosts that are off or silent",
    "too-little-memory": "with too little memory free",
    "too-few-on-host": "on hosts with too few",
    "no-reading": "whose load is not known",
    "hardware-fault": "with a hardware fault",
}


def show_vacancies(found: FindReply) -> None:
    page = Page()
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
                    f"{one.free_bytes / 2**30:.1f} of {one.memory_bytes / 2**30:.0f} GiB",
                    one.driver_version,
                    ", ".join([*(f.cause for f in one.findings), *["asleep"] * one.asleep]),
                    # Any start that is unique will do.
                    one.uuid[:12],
                ]
                for one in found.gpus
            ),
            dispensable=["Driver"],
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
    if not found.gpus and found.example.findings:
        page.line()
        page.line(f"Where it fails, as on a {found.example.gpu}:")
        page.finding(found.example.findings[0])
