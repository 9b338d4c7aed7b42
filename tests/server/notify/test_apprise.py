"""The Apprise channel, with the real Apprise and a receiver on loopback."""

import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from gpufleet_proto.errors import InputError
from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_server.notify import apprise_channel
from gpufleet_server.notify.apprise_channel import AppriseChannel
from gpufleet_server.notify.channel import DeliveryError
from gpufleet_server.notify.text import LEFT_OUT
from gpufleet_server.settings import Table
from tests.support.services import wait_until
from tests.support.snapshots import environment, snapshot

ALERT = Alert(id="a" * 32, kind="test", state="firing", host="ws-01", summary="It broke.")


def channel(url):
    return AppriseChannel("team", Table("it", {"url": url}), {})


def test_a_failure_is_retried_and_the_url_is_never_logged(new_lab, receiver, caplog, capfd):
    receiver.status = 503
    url = receiver.url.replace("http", "ntfy") + "s3cret?mode=private"
    lab = new_lab(tables={"channel": [{"type": "apprise", "url": url}]})
    lab.host(snapshot(environment()), snapshot(environment(), driver="470.256.02"))
    wait_until(lambda: receiver.refused)
    receiver.status = 200
    (body,) = receiver.wait_for(1)
    assert body["title"].startswith("[gpufleet] ws-07")
    assert "470.256.02" in body["message"]
    assert "the receiver answered 503" in caplog.text
    assert "s3cret" not in caplog.text + "".join(capfd.readouterr())


def test_a_redirect_is_a_failure_whatever_the_url_says(receiver):
    receiver.status = 307
    url = receiver.url.replace("http", "json") + "?redirect=yes&retry=2&optional=yes"
    with pytest.raises(DeliveryError, match="answered 307"):
        channel(url).send("", [ALERT])
    assert receiver.refused == 1


def test_users_text_stays_text(receiver):
    alert = Alert(summary="@everyone <!here> [a](b) ``` user1@ws-01", rollback=["cd '@all'"])
    channel(receiver.url.replace("http", "mmost") + "token").send("", [alert])
    text = receiver.bodies[0]["text"]
    assert text.startswith("```\n")
    assert text.count("```") == 2
    assert not any(markup in text for markup in ("@everyone", "@all", "<!", "]("))
    assert "user1@ws-01" in text
    assert LEFT_OUT in text


def test_a_receiver_that_never_finishes_is_given_up(monkeypatch):
    monkeypatch.setattr(apprise_channel, "SEND_SECONDS", 3)
    done = threading.Event()

    def drip():
        with suppress(OSError), listener.accept()[0] as connection:
            while not done.wait(0.2):
                connection.send(b"H")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        with pytest.raises(DeliveryError, match="within 3 s"):
            channel(f"json://127.0.0.1:{listener.getsockname()[1]}").send("", [ALERT])
        done.set()


def test_a_bad_url_is_refused_and_not_shown():
    with pytest.raises(InputError, match="cannot use the URL") as error:
        channel("nonsense://s3cret")
    assert "s3cret" not in str(error.value)


def test_without_apprise_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(InputError, match=r"pip install .*apprise"):
        channel("json://127.0.0.1")


def test_the_server_does_not_import_it():
    code = "import sys, gpufleet_server.notify.registry; sys.exit('apprise' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
