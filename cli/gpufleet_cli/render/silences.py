"""The table of silences."""

from collections.abc import Sequence

from gpufleet_cli.render.console import Printer
from gpufleet_cli.render.output import local_time
from gpufleet_proto.fleet_pb2 import Silence
from gpufleet_proto.text import counted


def show_silences(silences: Sequence[Silence]) -> None:
    out = Printer()
    if not silences:
        out.line("No silences.")
        return
    out.table(
        ["Id", "Host", "Group", "Kind", "Owner", "Environment", "Starts", "Ends", "Reason"],
        (
            [
                *(s.id, counted(len(s.hosts), "host") if s.hosts else s.host, s.group, s.kind),
                *(s.owner, s.environment, local_time(s.started) if s.scheduled else ""),
                *(local_time(s.ends), s.reason),
            ]
            for s in silences
        ),
    )
