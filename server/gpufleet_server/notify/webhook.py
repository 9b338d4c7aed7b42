"""The webhook channel, which posts each alert separately as JSON."""

import base64
import http.client
import json
import re
import time
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

from gpufleet_proto.as_json import as_json
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.notify.alert_size import for_webhook
from gpufleet_server.notify.channel import TIMEOUT_SECONDS, Channel, DeliveryError
from gpufleet_server.notify.deadline import Deadline
from gpufleet_server.settings import Table

BAD_CONTENT = (400, 413, 422)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, which would turn the POST into a GET and lose the alert with a 200."""

    def redirect_request(self, *_arguments: object, **_keywords: object) -> None:
        return None


class _Request(urllib.request.Request):
    deadline: Deadline


class _DeadlineHandler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """Opens each connection under its request's deadline."""

    def do_open(self, http_class: Any, req: Any, **options: Any) -> Any:
        def connection(*arguments: Any, **keywords: Any) -> Any:
            made = http_class(*arguments, **keywords)
            made._create_connection = req.deadline.connect
            return made

        return super().do_open(connection, req, **options)


class Webhook(Channel):
    type = "webhook"
    keys: ClassVar[tuple[str, ...]] = ("url",)
    takes_digests: ClassVar[bool] = False

    def __init__(self, name: str, table: Table, shared: Mapping[str, Any]) -> None:
        super().__init__(name, table, shared)
        text = table.text("url").strip()
        try:
            url = urlsplit(text)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable or not text.isascii() or " " in text:
            raise InputError(f"The URL of the channel '{name}' must look like https://HOST/PATH.")
        self._url = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "gpufleet"}
        if url.username:
            login = unquote(f"{url.username}:{url.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    # Not in `__init__`: a new channel is pickled for the workers, and a TLS context cannot be.
    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        return urllib.request.build_opener(_NoRedirects, _DeadlineHandler)

    def send(
        self, recipient: str, alerts: Sequence[Alert], still_open: Sequence[Alert] = ()
    ) -> None:
        for alert in alerts:
            self.post(as_json(for_webhook(alert)))

    def post(self, body: Mapping[str, Any]) -> None:
        request = _Request(self._url, json.dumps(body).encode(), self._headers)
        with Deadline(TIMEOUT_SECONDS) as deadline:
            request.deadline = deadline
            try:
                self._opener.open(request).close()
            except urllib.error.HTTPError as error:
                error.close()
                raise DeliveryError(
                    f"the receiver answered {error.code}",
                    retry_after=_seconds(error.headers.get("Retry-After", "")),
                    rejects_content=error.code in BAD_CONTENT,
                ) from None
            except (OSError, http.client.HTTPException) as error:
                raise DeliveryError(deadline.reason_for(getattr(error, "reason", error))) from None


def _seconds(retry_after: str) -> float:
    """Parse a Retry-After header: a number of seconds or a date. Anything else counts as 0."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        date = parsedate_tz(retry_after)
        return mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):
        return 0
