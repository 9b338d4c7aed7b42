"""The register, and the preview of an import."""

from collections.abc import Mapping, Sequence

from gpufleet_cli.render.console import Printer, plain
from gpufleet_cli.render.output import local_time
from gpufleet_compat.host_gpu import short_model
from gpufleet_compat.model import hardware
from gpufleet_proto.fleet_pb2 import ImportColumnsReply, RegisteredGpu, RegisteredHost
from gpufleet_proto.text import counted

# With more hosts or cards than this, a search prints only the table.
_MAX_IN_FULL = 8


def show_register(hosts: Sequence[RegisteredHost], *, with_history: bool) -> None:
    out = Printer()
    if not hosts:
        out.line("Nothing in the register matches, or no host has reported yet.")
        return
    cards = [gpu for host in hosts for gpu in host.gpus]
    own = hardware.own_headings(hosts)
    rows = []
    for host in hosts:
        machine, state = host.system.machine, "retired" * (host.state == "retired")
        model = hardware.make_and_model(machine) or "(model not known)"
        cells = [host.columns.get(heading, "") for heading in own]
        serial = hardware.serial_text(machine)
        rows.append([host.name, model, serial, state, machine.asset_tag, *cells])
        for gpu in host.gpus:
            # A cell that is its host's is not repeated.
            cells = [_unless_same(gpu.columns.get(h, ""), host.columns.get(h)) for h in own]
            state = _unless_same(gpu.state, "installed")
            serial = hardware.card_serial_text(gpu)
            rows.append([host.name, f"+ {short_model(gpu.name)}", serial, state, "", *cells])
    out.table(["Host", "Item", "Serial", "State", "Asset tag", *own], rows, ["Asset tag"])
    out.line()
    out.line(f"{counted(len(hosts), 'host')} and {counted(len(cards), 'card')}.")
    if with_history and max(len(hosts), len(cards)) <= _MAX_IN_FULL:
        for host in hosts:
            _facts(out, host.name, hardware.host_facts(host.system))
            for gpu in host.gpus:
                _card_details(out, gpu)


def _unless_same(text: str, usual: str | None) -> str:
    return "" if text == usual else text


def _facts(out: Printer, title: str, facts: Mapping[str, str]) -> None:
    out.line()
    out.line(plain(title, "bold"))
    for term, value in facts.items():
        out.line(plain(f"{term}: ", "dim"), value, indent=2)


def _card_details(out: Printer, gpu: RegisteredGpu) -> None:
    _facts(out, f"{gpu.name} {gpu.serial}".strip(), hardware.card_facts(gpu))
    for at in gpu.history:
        end = f"to {local_time(at.until)}" if at.HasField("until") else "on"
        where = f"{at.host}{' (retired)' * at.host_is_retired} {at.pci_address}".strip()
        out.line(f"From {local_time(at.since)} {end}: {where}", indent=2)


def show_import(reply: ImportColumnsReply) -> None:
    out = Printer()
    out.line(f"Matched by: {', '.join(reply.keys)}. Your columns: {', '.join(reply.columns)}.")
    if reply.edits:
        rows = (
            [str(edit.line), edit.subject, change.what, change.before, change.after or "(cleared)"]
            for edit in reply.edits
            for change in edit.changes
        )
        out.table(["Line", "Host or card", "Column", "Was", "Becomes"], rows)
    for note in reply.notes:
        out.line(
            plain(f"Line {note.line}{' is left out' * note.skipped}: ", "yellow"), note.message
        )
    out.line(f"{reply.matched:,} of {counted(reply.rows, 'row')} matched.")
