"""Incoming webhooks of Slack, and of Mattermost and Rocket.Chat, which take the same body.

The message is a code block, so that a name can be neither a link nor a call to the channel. Slack
wants &, < and > as entities even there. Mattermost shows entities as they are, but rewrites
<!channel>, <@user> and <address|text> wherever they stand.
"""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.notify.text import Wording
from gpufleet_server.notify.webhook import Webhook
from gpufleet_server.settings import Table

MAX_CHARACTERS = 3500
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
_FENCE = "`(?=``)"
# The text that each service would treat as markup.
_MARKUP = {"slack": re.compile(_FENCE), "markdown": re.compile(rf"{_FENCE}|<(?=[!@#]|[^<>\n]*\|)")}
# No shell gives these a meaning.
_LOOKALIKES = {
    "`": "\N{MODIFIER LETTER GRAVE ACCENT}",
    "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
}
CUT = "...\nThe rest: gpufleet alerts"


class Chat(Webhook):
    type = "chat"
    keys = ("url", "format")
    takes_digests = True

    def __init__(self, name: str, table: Table, shared: Mapping[str, Any]) -> None:
        super().__init__(name, table, shared)
        usual = "slack" if urlsplit(self._url).hostname in _SLACK_HOSTS else "markdown"
        self._format = table.choice("format", _MARKUP, usual)

    def send(
        self, recipient: str, alerts: Sequence[Alert], still_open: Sequence[Alert] = ()
    ) -> None:
        markup = _MARKUP[self._format]
        wording = Wording(can_carry=lambda command: not markup.search(command))
        subject, parts = wording.message(alerts, still_open)
        shown, room = [], MAX_CHARACTERS
        for part in (subject, "", *parts):
            part = markup.sub(lambda match: _LOOKALIKES[match[0]], part)
            part = html.escape(part, quote=False) if self._format == "slack" else part
            room -= len(part) + 1
            shown.append(part if room >= 0 else CUT)
            if room < 0:
                break
        self.post({"text": "\n".join(["```", *shown, "```"])})
