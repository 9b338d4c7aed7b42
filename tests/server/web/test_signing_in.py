"""One-time links, and sessions that end on the server."""

import logging
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import select, update

from gpufleet._internal import rpc
from gpufleet_proto.errors import ServerError
from gpufleet_proto.fleet_pb2 import Selection
from gpufleet_proto.tokens import decode_token, encode_token
from gpufleet_server.security import sign_ins, tokens
from gpufleet_server.store.tables import credentials
from gpufleet_server.web import local_peer
from tests.server.web.visiting import ask
from tests.support.programs import require, require_root
from tests.support.services import Server, wait_until


def new_link(lab):
    return sign_ins.create_link(lab.server.database, "")


def cookie_from(reply):
    assert reply.status == 303
    return reply.headers["Set-Cookie"].partition(";")[0]


def follow(lab, link, method="GET"):
    return ask(lab, link, method, Authorization=None)


def roles(lab):
    with lab.server.database.reading() as connection:
        return sorted(connection.scalars(select(credentials.c.role)))


def test_a_link_works_once_and_then_says_how_to_get_another(new_lab, caplog):
    caplog.set_level(logging.DEBUG, "tornado")
    lab = new_lab()
    link = new_link(lab)
    assert follow(lab, link, "HEAD").headers["Set-Cookie"] is None
    with ThreadPoolExecutor(4) as pool:
        first, *others = sorted(pool.map(follow, [lab] * 4, [link] * 4), key=lambda r: r.status)
    cookie = cookie_from(first)
    assert ask(lab, first.headers["Location"], Cookie=cookie).status == 200
    for reply in others:
        assert (reply.status, reply.headers["Set-Cookie"]) == (401, None)
        assert "For another, run: gpufleet page" in reply.text
    # The browser that used it is not turned away.
    assert ask(lab, link, Cookie=cookie).headers["Location"] == "/"
    assert link.partition("=")[2] not in caplog.text


def test_links_and_sessions_expire_and_are_pruned(new_lab):
    lab = new_lab()
    cookie, link = cookie_from(follow(lab, new_link(lab))), new_link(lab)
    assert roles(lab) == ["admin", "link", "session"]
    with lab.server.database.writing() as connection:
        connection.execute(update(credentials).values(expires_at=1))
    assert "has expired" in follow(lab, link).text
    assert ask(lab, "/", Cookie=cookie).status == 401
    new_link(lab)
    assert roles(lab) == ["admin", "link"]


def test_a_link_a_cookie_and_a_token_cannot_stand_in_for_each_other(new_lab):
    lab = new_lab()
    token = decode_token(lab.admin)
    cookie = cookie_from(follow(lab, new_link(lab))).partition("=")[2]
    code = new_link(lab).partition("=")[2]
    for secret in (token.secret, cookie):
        assert follow(lab, f"/sign-in?code={secret}").status == 401
    for secret in (token.secret, code):
        assert ask(lab, "/", Cookie=f"gpufleet_session={secret}").status == 401
    for token.secret in (cookie, code):
        assert ask(lab, "/", Authorization=f"Bearer {encode_token(token)}").status == 401
        with pytest.raises(ServerError):
            rpc.ask(encode_token(token), "ListHosts", Selection())


def test_signing_out_ends_that_session_on_every_server(new_lab):
    first, second = new_lab(), new_lab()
    signed_in = [ask(first, "/sign-in", form={"token": first.admin}) for _ in range(2)]
    copied, other = map(cookie_from, signed_in)
    assert ask(second, "/", Cookie=copied).status == 200
    assert ask(first, "/sign-out", "POST", Cookie=copied).status == 303
    for lab in (first, second):
        assert [ask(lab, "/", Cookie=cookie).status for cookie in (copied, other)] == [401, 200]


def test_an_admin_lists_and_ends_a_session(new_lab):
    lab = new_lab()
    cookie = cookie_from(follow(lab, new_link(lab)))
    with lab.server.database.writing() as connection:
        (session,) = tokens.listed(connection, ["session"])
        tokens.revoke(connection, [str(session["id"])])
    assert ask(lab, "/", Cookie=cookie).status == 401


def test_a_cookie_is_of_no_use_to_another_user_of_the_machine(new_lab):
    require_root()
    lab = new_lab()
    cookie = cookie_from(follow(lab, new_link(lab)))
    address = lab.server.http_url.removeprefix("http://").replace(":", "/")
    script = f"""exec 3<>/dev/tcp/{address}
        printf 'GET / HTTP/1.0\\r\\nHost: %s\\r\\nCookie: %s\\r\\n\\r\\n' "$0" "$1" >&3
        head -1 <&3"""

    def status_for(user, host):
        command = [require("bash"), "-c", script, host, cookie]
        return subprocess.check_output(command, user=user, cwd="/", text=True).split()[1]

    assert status_for(0, "127.0.0.1") == "200"
    assert [status_for(12345, host) for host in ("127.0.0.1", "192.0.2.7")] == ["401", "401"]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
@pytest.mark.parametrize(
    ("listen", "dial"),
    [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")],
)
def test_the_user_at_the_other_end_is_found(listen, dial):
    if ":" in dial and not socket.has_dualstack_ipv6():
        pytest.skip("No IPv6")
    family = socket.AF_INET6 if ":" in listen else socket.AF_INET
    with socket.create_server((listen, 0), family=family) as server:
        with socket.create_connection((dial, server.getsockname()[1])), server.accept()[0] as taken:
            ends = taken.getpeername(), taken.getsockname()
            assert local_peer.user_id(*ends) == os.geteuid()
        assert local_peer.user_id(*ends) is None


def test_up_ends_with_a_link_and_a_command_prints_another(station, started, chromium):
    server = started(Server(station, "--scan", station.home, command="up"))
    link = wait_until(lambda: re.search(r"(http\S+/sign-in\S+)\n\Z", server.output()))[1]
    another = station.json("page", "--data-dir", server.data)["sign_in"]
    for url, heading in ((link, "Fleet"), (link, "Sign in"), (another, "Fleet")):
        with closing(chromium.new_page()) as page:
            page.goto(url)
            assert page.title().startswith(heading)
    proxied = station.run("page", "--data-dir", server.data, "--url", "https://gpus.lab.example/")
    assert proxied.stdout.startswith("https://gpus.lab.example/sign-in?code=")
    assert station.run("page", "--data-dir", server.data, "--url", "gpus").returncode == 2


def test_signing_in_keeps_the_anchor_of_the_link(new_lab, browse):
    lab = new_lab()
    page = browse(lab, "/docs/causes.md#ptx-jit", with_token=False)
    for token in (lab.token("join"), lab.token("viewer")):
        page.get_by_label("Token").fill(token)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    assert page.url.endswith("/docs/causes.md#ptx-jit")
    assert page.locator(":target").inner_text() == "ptx-jit"
