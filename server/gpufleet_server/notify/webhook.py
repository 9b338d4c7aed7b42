"""The webhook: each alert as JSON, by itself."""

import base64
import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

from gpufleet_proto.as_json import as_json
from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.notify.channel import TIMEOUT_SECONDS, Channel, DeliveryError
from gpufleet_server.settings import Table


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would turn the POST into a GET, and lose the alert with a 200."""

    def redirect_request(self, *_arguments: object, **_keywords: object) -> None:
        return None


class Webhook(Channel):
    type = "webhook"
    keys = ("url",)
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
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._headers = {"Content-Type": "application/json", "User-Agent": "gpufleet"}
        if url.username:
            login = unquote(f"{url.username}:{url.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    def send(self, recipient: str, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            self.post(as_json(alert))

    def post(self, body: Mapping[str, Any]) -> None:
        request = urllib.request.Request(self._url, json.dumps(body).encode(), self._headers)
        try:
            self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            raise DeliveryError(f"the receiver answered {error.code}") from None
        except (OSError, http.client.HTTPException) as error:
            raise DeliveryError(str(getattr(error, "reason", error))) from None
