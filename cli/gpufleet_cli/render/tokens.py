"""Prints tokens and the audit log."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpufleet_cli.render.console import Printer
from gpufleet_cli.render.output import local_time
from gpufleet_proto.fleet_pb2 import Action


def show_tokens(tokens: Sequence[Mapping[str, Any]]) -> None:
    out = Printer()
    if not tokens:
        out.line("No tokens.")
        return
    out.table(
        ["Id", "Role", "Name", "Host", "State", "Made", "Expires", "Uses"],
        (
            [
                str(row["id"]),
                row["role"],
                row["name"] or "",
                row["host"] or "",
                row["state"],
                local_time(row["created"]),
                local_time(row["expires"]) if row["expires"] else "never",
                " of ".join(str(row[key]) for key in ("uses", "max_uses") if row[key] is not None),
            ]
            for row in tokens
        ),
        dispensable=["Made"],
    )


def show_actions(actions: Sequence[Action]) -> None:
    out = Printer()
    if not actions:
        out.line("Nothing is recorded for that time.")
        return
    rows = ([local_time(entry.time), entry.actor, entry.action, entry.detail] for entry in actions)
    out.table(["Time", "Who", "Action", "What"], rows)
