"""Tokens, and the record of what was done with them."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpufleet_cli.render.console import Printer
from gpufleet_cli.render.output import local_time
from gpufleet_proto.fleet_pb2 import Action


def show_tokens(tokens: Sequence[Mapping[str, Any]]) -> None:
    page = Printer()
    if not tokens:
        page.line("No tokens.")
        return
    page.table(
        ["Id", "Role", "Name", "Host", "State", "Made", "Expires", "Uses"],
        (
            [
                str(one["id"]),
                one["role"],
                one["name"] or "",
                one["host"] or "",
                one["state"],
                local_time(one["created"]),
                local_time(one["expires"]) if one["expires"] else "never",
                " of ".join(str(one[key]) for key in ("uses", "max_uses") if one[key] is not None),
            ]
            for one in tokens
        ),
        dispensable=["Made"],
    )


def show_actions(actions: Sequence[Action]) -> None:
    page = Printer()
    if not actions:
        page.line("Nothing is recorded for that time.")
        return
    rows = ([local_time(one.time), one.actor, one.action, one.detail] for one in actions)
    page.table(["Time", "Who", "Action", "What"], rows)
