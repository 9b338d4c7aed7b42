"""Calls Apprise, in a process of its own. It reads one JSON object, and prints one.

Apprise cannot stop a call that hangs, and its log may quote a URL. Neither reaches the server.
"""

import json
import re
import sys
from typing import Any

import apprise


def run(task: dict[str, str]) -> dict[str, Any]:
    """Send the task's message. With none, describe the URL's service and dial nothing."""
    asset = apprise.AppriseAsset(
        app_id="gpufleet", app_desc="gpufleet", app_url="", async_mode=False, interpret_emojis=False
    )
    # Otherwise messages would link to Apprise's pictures.
    asset.image_url_mask = asset.image_url_logo = ""
    service = apprise.Apprise.instantiate(task["url"], asset)
    if service is None or not service.enabled:
        return {}
    if "body" not in task:
        return {"service": str(service.service_name), "room": service.body_maxlen}
    # Whatever the URL says: a redirect can lose the message, and the outbox does the retrying.
    service.redirects, service.retry, service.optional = False, 0, False
    services = apprise.Apprise(asset=asset)
    services.add(service)
    result = services.notify(
        task["body"], task["title"], task["type"], body_format="text", interpret_escapes=False
    )
    code = re.search(r"error=([1-5][0-9]{2})\b", " ".join(entry.message for entry in result.logs()))
    return {"sent": bool(result), "status": int(code[1]) if code else None}


if __name__ == "__main__":
    print(f"\n{json.dumps(run(json.load(sys.stdin)))}")
