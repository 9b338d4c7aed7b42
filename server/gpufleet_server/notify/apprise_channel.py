"""The channel for Teams, Discord, ntfy and every other service that Apprise knows."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.notify.channel import TIMEOUT_SECONDS, Channel, DeliveryError
from gpufleet_server.notify.text import CUT, MAX_CHAT_CHARACTERS, Wording, cut_to
from gpufleet_server.notify.webhook import BAD_CONTENT
from gpufleet_server.settings import Table

# It includes the time to load Apprise, and is less than the outbox's lease.
SEND_SECONDS = 2.5 * TIMEOUT_SECONDS
_CHECK_SECONDS = 120
# These render Markdown in what Apprise sends as plain text, so they get a code block.
_FENCED = ("Discord", "Mattermost", "Zulip")
# Mentions, links that hide their address, and the end of a code block.
_MARKUP = re.compile(
    r"(?<![^\W_])@(?=[\w*&!])|@(?=everyone|here|room)"
    r"|<(?=[!@#]|[^<>\n]*\|)|\](?=\()|`(?=``)"
)
_LOOKALIKES = {
    "@": "\N{FULLWIDTH COMMERCIAL AT}",
    "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
    "]": "\N{FULLWIDTH RIGHT SQUARE BRACKET}",
    "`": "\N{MODIFIER LETTER GRAVE ACCENT}",
}


class AppriseChannel(Channel):
    type = "apprise"
    keys = ("url",)

    def __init__(self, name: str, table: Table, shared: Mapping[str, Any]) -> None:
        super().__init__(name, table, shared)
        self._url = table.text("url").strip()
        if not find_spec("apprise"):
            raise InputError(
                f"The channel '{name}' needs Apprise. In gpufleet's source folder, "
                'run: pip install ".[server,apprise]"'
            )
        try:
            found = self._call(_CHECK_SECONDS)
        except DeliveryError as error:
            raise InputError(f"The channel '{name}' cannot start: {error}.") from None
        if not found:
            raise InputError(
                f"Apprise cannot use the URL of the channel '{name}'. Give one URL, such as "
                "ntfys://HOST/TOPIC, and install any package that Apprise needs for that service."
            )
        self._is_fenced = found["service"] in _FENCED
        self._room = min(found["room"], MAX_CHAT_CHARACTERS)

    def send(
        self, recipient: str, alerts: Sequence[Alert], still_open: Sequence[Alert] = ()
    ) -> None:
        wording = Wording(can_carry=lambda command: not _MARKUP.search(command))
        subject, parts = wording.message(alerts, still_open)
        title = _as_text(subject)
        room = self._room - len(f"```\n{title}\n\n{CUT}\n```")
        shown = cut_to(room, map(_as_text, parts))
        if self._is_fenced:
            title, shown = "", ["```", title, "", *shown, "```"]
        kind = "success" if alerts[0].state == "resolved" else "warning"
        outcome = self._call(SEND_SECONDS, title=title, body="\n".join(shown), type=kind)
        if not outcome.get("sent"):
            status = outcome.get("status")
            why = f"answered {status}" if status else "cannot be reached, or refused the message"
            raise DeliveryError(f"the receiver {why}", rejects_content=status in BAD_CONTENT)

    def _call(self, seconds: float, **message: str) -> dict[str, Any]:
        try:
            done = subprocess.run(
                [sys.executable, "-m", f"{__package__}.apprise_child"],
                # Not as an argument, which process lists show.
                input=json.dumps({"url": self._url, **message}).encode(),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # -m imports from the working folder, so it must be one that we import from already.
                cwd=Path(__file__).parents[2],
                timeout=seconds,
                check=True,
            )
            return dict(json.loads(done.stdout.splitlines()[-1]))
        except subprocess.TimeoutExpired:
            raise DeliveryError(f"no full answer within {seconds:g} s") from None
        except (subprocess.CalledProcessError, OSError, ValueError, IndexError):
            raise DeliveryError("Apprise failed to run; it must be 2.4 or later") from None


def _as_text(text: str) -> str:
    return _MARKUP.sub(lambda match: _LOOKALIKES[match[0]], text)
