"""The flags of `plan` that act on a rollout: its inventory, and its announcement."""

import math
import sys
import time
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from gpufleet._internal.rpc import ask
from gpufleet_cli.parsing.options import DURATION, FUTURE_TIME, combine_options
from gpufleet_cli.render import ansible_inventory
from gpufleet_cli.render.rollout import show_notices, show_outcome, show_rollout
from gpufleet_compat.questions.queries import Plan
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Announcement, AnnounceRequest, Edit, Rollout, Selection
from gpufleet_proto.text import printable

rollout_options = combine_options(
    click.option(
        "--inventory",
        type=click.Path(dir_okay=False, path_type=Path),
        help="With --driver, write the hosts' lists to this file, as groups for Ansible.",
    ),
    click.option("--on", type=FUTURE_TIME, help="When it starts: 22:00, or '2026-03-01 22:00'."),
    click.option("--notify", is_flag=True, help="Mail each affected owner what to do by then."),
    click.option("--silence", type=DURATION, help="Silence its hosts from then, such as for 4h."),
    click.option("--yes", is_flag=True, help="Notify and silence without asking."),
)


@dataclass(frozen=True)
class RolloutFlags:
    inventory: Path | None
    on: int | None
    notify: bool
    silence: float | None
    yes: bool

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "RolloutFlags":
        """Remove them from a command's flags. Raise InputError for one that would do nothing."""
        own = cls(**{field.name: flags.pop(field.name) for field in fields(cls)})
        if own.announces and own.on is None:
            raise InputError("Say when the rollout starts, such as --on '2026-03-01 22:00'.")
        if not own.announces and (own.on is not None or own.yes):
            raise InputError("--on and --yes do nothing without --notify or --silence.")
        if own.on is not None and not 0 < own.on - time.time() < 366 * 86400:
            raise InputError("--on must be in the future, and within a year.")
        return own

    @property
    def announces(self) -> bool:
        return self.notify or self.silence is not None

    def carry_out(
        self, token: str | None, selection: Selection, edit: Edit, plan: Plan, limit: int
    ) -> dict[str, Announcement]:
        """Act on a plan, and return what --json adds. Only with a `limit` is anything printed."""
        if plan.rollout is None:
            if self.inventory or self.announces:
                raise InputError(
                    "--inventory, --notify and --silence need a --driver to install, no --owner, "
                    "and a server of this release."
                )
            return {}
        if limit:
            show_rollout(plan.rollout, limit)
        if self.inventory:
            _write_inventory(self.inventory, plan.rollout)
        if not self.announces:
            return {}
        request = AnnounceRequest(
            selection=selection,
            edit=edit,
            starts=self.on,
            utc_offset_seconds=time.localtime(self.on).tm_gmtoff,
            notify=self.notify,
            silence_seconds=min(math.ceil(self.silence or 0), 1 << 31),
        )
        return {"announcement": self._announce(token, request, is_shown=bool(limit))}

    def _announce(
        self, token: str | None, request: AnnounceRequest, is_shown: bool
    ) -> Announcement:
        preview: Announcement = ask(token, "AnnounceRollout", request)[0]
        has_work = preview.HasField("silence") or any(n.state == "unsent" for n in preview.notices)
        if is_shown:
            show_notices(preview)
            if not (self.yes and has_work):
                show_outcome(preview)
        if not has_work:
            click.echo("There is nothing to send or to silence.", err=True)
            return preview
        can_ask = is_shown and sys.stdin and sys.stdin.isatty()
        if not (self.yes or (can_ask and click.confirm("Go ahead?", err=True))):
            click.echo("Nothing was sent or silenced. To do so unasked, add --yes.", err=True)
            return preview
        request.digest = preview.digest
        done: Announcement = ask(token, "AnnounceRollout", request)[0]
        if is_shown:
            show_outcome(done)
        return done


def _write_inventory(path: Path, rollout: Rollout) -> None:
    if path.suffix not in (".yml", ".yaml"):
        raise InputError("The inventory is YAML. End its name in .yml, so that Ansible can tell.")
    header = "# Written by gpufleet plan.\n"
    try:
        # A lab's own inventory may well have the name that was given.
        if path.exists() and not path.read_bytes().startswith(header.strip().encode()):
            raise InputError(f"{path} was not written by gpufleet plan. Give another name.")
        path.write_text(header + ansible_inventory.inventory_text(rollout), "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another name.") from None
    click.echo(printable(f"Wrote {path}."), err=True)
    if apart := ansible_inventory.set_apart(rollout):
        groups = ", ".join(f"{group} ({count:,})" for group, count in apart.items())
        click.echo(f"Downgrades and Windows hosts have groups of their own: {groups}.", err=True)
    if names := ansible_inventory.unaddressable(rollout):
        note = "These names are shared or are no address, so each host is listed by its id"
        click.echo(printable(f"{note}: {', '.join(names)}."), err=True)
