"""Prints what needs attention."""

from rich.text import Text

from gpufleet_cli.render.console import Printer, plain
from gpufleet_proto import status_text
from gpufleet_proto.fleet_pb2 import StatusReply

_STYLES = dict.fromkeys(("gpu", "alert", "environment"), "bold red") | {"unknown": "magenta"}


def show_status(status: StatusReply) -> None:
    out = Printer()
    out.line(plain(status_text.headline(status), "bold"))
    out.line()
    for item in status.items:
        label = plain(f"[{status_text.KINDS.get(item.kind, item.kind)}] ")
        label.stylize(_STYLES.get(item.kind, "yellow"))
        out.line(label, plain(f"{status_text.hosts_text(item)}: ", "bold"), item.summary)
        out.line(*_with_commands(item.next_step), indent=2)
    if status.items:
        out.line()
    out.line(*_with_commands(status_text.footnote(status)))


def _with_commands(text: str) -> list[Text]:
    return [plain(part, "cyan" if at % 2 else "") for at, part in enumerate(text.split("`"))]
