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
from gpufleet_server.notify.text import MAX_CHAT_CHARACTERS, Wording, cut_to
from gpufleet_server.notify.webhook import Webhook
from gpufleet_server.settings import Table

_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
_FENCE = "`(?=``)"
# The text that each service would treat as markup.
_MARKUP = {"slack": re.compile(_FENCE), "markdown": re.compile(rf"{_FENCE}|<(?=[!@#]|[^<>\n]*\|)")}
# No shell gives these a meaning.
_LOOKALIKES = {
    "`": "\N{MODIFIER LETTER GRAVE ACCENT}",
    "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
}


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
        shown = cut_to(MAX_CHAT_CHARACTERS, map(self._as_text, (subject, "", *parts)))
        self.post({"text": "\n".join(["```", *shown, "```"])})

    def _as_text(self, part: str) -> str:
        part = _MARKUP[self._format].sub(lambda match: _LOOKALIKES[match[0]], part)
        return html.escape(part, quote=False) if self._format == "slack" else part
