import logging
from http.cookies import SimpleCookie

import pytest
from sqlalchemy import update

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token, encode_token
from gpufleet_server.store import credentials, tables
from gpufleet_server.web import serving
from gpufleet_server.web.access import COOKIE
from tests.server.web import visiting
from tests.support.services import wait_until
from tests.support.snapshots import OLD_CUDNN, TF, environment, snapshot

# What each guarded route needs for a full answer. A new route must be put here or in PUBLIC.
GUARDED = {
    "/": "",
    "/host": "?name=ws-07",
    "/environments": "",
    "/environment": "?host=ws-07&owner=user1&name=vision",
    "/alerts": "",
    "/plan": "?branches=1",
    "/usage": "?by=host",
    "/register": "",
    "/explain": "",
    "/metrics": "",
    "/docs/causes.md": "",
}
PUBLIC = {"/healthz", "/sign-in", "/sign-out", "/static/<path:filename>"}
NO_FLEET = {"/explain", "/docs/causes.md"}
OWN_FORM = {"Sec_Fetch_Site": "same-origin"}


def ask(lab, path, method="GET", **options):
    """Send a request with no token, unless the test gives one."""
    return visiting.ask(lab, path, method, **{"Authorization": None, **options})


@pytest.fixture(params=["on loopback", "off loopback"])
def guarded(request, new_lab, monkeypatch):
    """A lab that needs a token, with an open alert, and with the routes of its running app."""
    if request.param == "off loopback":
        request.getfixturevalue("off_loopback")
    apps, create_app = [], serving.create_app

    def remembered(*arguments, **options):
        apps.append(create_app(*arguments, **options))
        return apps[-1]

    monkeypatch.setattr(serving, "create_app", remembered)
    lab = new_lab(http_host=("gpus.lab.example",))
    lab.host(snapshot(environment()), snapshot(environment("vision", TF, OLD_CUDNN)))
    lab.routes = list(apps[0].url_map.iter_rules())
    return lab


def tokens_of(lab):
    def with_secret(secret):
        # It claims to be a viewer's: only the secret may count.
        token = decode_token(lab.token("viewer"))
        token.secret = secret
        return encode_token(token)

    with lab.server.database.writing() as connection:
        agents = credentials.issue(connection, "agent", lab_host_id(connection))
    made = {role: lab.token(role) for role in ("join", "metrics", "viewer", "admin")}
    return {**made, "agent": with_secret(agents), "made up": with_secret("0" * 48)}


@pytest.mark.parametrize("role", ["join", "metrics"])
def test_a_page_says_what_is_wrong_with_a_bearer_token(new_lab, role):
    lab = new_lab()
    reply = ask(lab, "/", Authorization=f"Bearer {lab.token(role)}")
    assert reply.status == 401
    assert f"has the role {role}, not viewer or admin" in reply.text
    assert "refused" not in ask(lab, "/").text


def lab_host_id(connection):
    return connection.exec_driver_sql("SELECT id FROM hosts").scalar()


def cookie_of(lab, token, **headers):
    """Return the sign-in cookie or, if signing in is refused, one made of the token's secret."""
    given = ask(lab, "/sign-in", form={"token": token}, **headers).headers["Set-Cookie"]
    return given.partition(";")[0] if given else f"{COOKIE}={decode_token(token).secret}"


def test_every_route_opens_to_viewers_and_admins_alone(guarded):
    rules = {route.rule.replace("<name>", "causes.md") for route in guarded.routes}
    assert rules == {*GUARDED, *PUBLIC}
    # Cards are noted for usage a little after their report.
    wait_until(lambda: "ws-07" in visiting.ask(guarded, "/usage?by=host").text)
    callers = [("none", {})]
    for role, token in tokens_of(guarded).items():
        callers += [
            (role, {"Authorization": f"Bearer {token}"}),
            (role, {"Cookie": cookie_of(guarded, token)}),
        ]
    for role, headers in callers:
        may_read = role in ("viewer", "admin")
        for path, values in GUARDED.items():
            reply = ask(guarded, path + values, **headers)
            opens = may_read or (role, path, *headers) == ("metrics", "/metrics", "Authorization")
            assert reply.status == (200 if opens else 401), (role, path)
            assert ("ws-07" in reply.text) == (opens and path not in NO_FLEET), (role, path)
            assert opens or reply.headers["WWW-Authenticate"] == "Bearer"
        assert ask(guarded, "/nowhere", **headers).status == (404 if may_read else 401)
        for route in PUBLIC:
            path, method = route.replace("<path:filename>", "page.css"), "GET"
            method = "POST" if route == "/sign-out" else method
            reply = ask(guarded, path, method, **headers)
            assert reply.status in (200, 303), (role, path)
            assert "ws-07" not in reply.body


def test_a_viewer_changes_nothing(guarded):
    assert {
        route.rule for route in guarded.routes if route.methods - {"GET", "HEAD", "OPTIONS"}
    } == {
        "/explain",
        "/sign-in",
        "/sign-out",
    }
    viewer, before = f"Bearer {guarded.token('viewer')}", guarded.alerts()
    for path, values in GUARDED.items():
        assert ask(guarded, path + values, Authorization=viewer).status == 200
        for method in ("POST", "PUT", "PATCH", "DELETE"):
            refusal = 400 if (method, path) == ("POST", "/explain") else 405
            assert ask(guarded, path + values, method, Authorization=viewer).status == refusal
    pasted = ask(guarded, "/explain", form={"text": "driver: 390"}, Authorization=viewer)
    assert pasted.status == 200
    assert guarded.alerts() == before
    assert "550.120" in ask(guarded, "/host?name=ws-07", Authorization=viewer).text


def test_signing_in_takes_a_readers_token_and_keeps_it_nowhere(guarded, caplog):
    caplog.set_level(logging.DEBUG)
    for role, token in tokens_of(guarded).items():
        # As mail wraps it.
        form = {"token": f" {token[:40]}\r\n{token[40:]}", "next": "/host?name=ws-07"}
        reply, secret = ask(guarded, "/sign-in", form=form, **OWN_FORM), decode_token(token).secret
        assert not any(
            part in f"{reply.headers}{reply.body}{caplog.text}" for part in (secret, token[10:40])
        )
        if role not in ("viewer", "admin"):
            assert (reply.status, reply.headers["Set-Cookie"]) == (401, None)
            assert "does not open this page" in reply.text
            continue
        assert (reply.status, reply.headers["Location"]) == (303, "/host?name=ws-07")
        cookie = SimpleCookie(reply.headers["Set-Cookie"])[COOKIE]
        assert (cookie["httponly"], cookie["samesite"]) == (True, "Lax")
        assert bool(cookie["secure"]) == guarded.server.http_url.startswith("https:")
    assert "only part of one" in ask(guarded, "/sign-in", form={"token": "gpufleet1_"}).text
    assert ask(guarded, "/sign-in", form={"token": "x" * 17_000}).status == 413
    assert ask(guarded, f"/?token={guarded.admin}").status == 401


def test_a_sign_in_outlasts_a_restart_and_ends_with_its_token(new_lab, open_folder):
    lab = new_lab()
    revoked, expired, kept = tokens = [lab.token("viewer") for _ in range(3)]
    cookies = {token: cookie_of(lab, token) for token in tokens}
    lab.restart()
    assert [ask(lab, "/", Cookie=cookie).status for cookie in cookies.values()] == [200] * 3
    with lab.server.database.writing() as connection:
        for token, change in ((revoked, "revoked_at"), (expired, "expires_at")):
            hashed = credentials.hashed(decode_token(token).secret)
            which = tables.credentials.c.secret_sha256 == hashed
            connection.execute(update(tables.credentials).where(which).values({change: 1}))
    for token, status in ((revoked, 401), (expired, 401), (kept, 200)):
        assert ask(lab, "/", Cookie=cookies[token]).status == status
        assert ask(lab, "/", Authorization=f"Bearer {token}").status == status
    other = new_lab(data_dir=open_folder / "other")
    assert ask(other, "/", Cookie=cookie_of(lab, lab.admin)).status == 401


def test_signing_in_leads_nowhere_else_and_takes_no_other_sites_form(new_lab):
    lab = new_lab()
    for wanted in ("//site.example", "/\\site.example", "https://site.example", "/?a\r\nb: c", ""):
        reply = ask(lab, "/sign-in", form={"token": lab.admin, "next": wanted})
        assert reply.headers["Location"] == "/"
    for headers in ({"Sec_Fetch_Site": "cross-site"}, {"Origin": "http://site.example"}):
        for path in ("/sign-in", "/sign-out"):
            reply = ask(lab, path, form={"token": lab.admin}, **headers)
            assert (reply.status, reply.headers["Set-Cookie"]) == (403, None)


def test_behind_a_proxy_that_ends_tls_the_cookie_is_secure(new_lab):
    lab = new_lab()
    reply = ask(
        lab, "/sign-in", form={"token": lab.admin}, Origin="https://gpus.lab.example", **OWN_FORM
    )
    assert SimpleCookie(reply.headers["Set-Cookie"])[COOKIE]["secure"]


def test_a_token_in_the_header_works_by_any_name_and_a_browser_needs_a_known_one(guarded):
    bearer = f"Bearer {guarded.admin}"
    for name in ("gpus.lab.example", "GPUS.lab.example.:443", "192.0.2.7:7441", "[2001:db8::7]"):
        cookie = cookie_of(guarded, guarded.admin, Host=name)
        assert ask(guarded, "/", Host=name, Cookie=cookie).status == 200, name
    other = "prometheus-knows-it-so.example"
    assert ask(guarded, "/metrics", Host=other, Authorization=bearer).status == 200
    assert ask(guarded, "/healthz", Host=other).status == 200
    refused = ask(guarded, "/", Host=other, Cookie=cookie)
    assert (refused.status, "--http-host" in refused.text) == (401, True)
    assert "<form" not in refused.body
    assert ask(guarded, "/sign-in", form={"token": guarded.admin}, Host=other).status == 421


def test_an_open_page_refuses_another_sites_name(new_lab):
    lab = new_lab(http_access="open", http_host=("https://GPUs.lab.example:8443/",))
    for path in {*GUARDED, *PUBLIC, "/nowhere"} - {"/metrics", "/healthz"}:
        for name in ("site.example", "localhost.site.example", "a@localhost", "[", ""):
            assert ask(lab, path, Host=name).status in (400, 421), (path, name)
    for name in ("localhost:7441", "localhost:", "127.0.0.1", "[::1]:7441", "gpus.lab.example"):
        assert ask(lab, "/", Host=name).status == 200
    assert ask(lab, "/sign-in").headers["Location"] == "/"


def test_a_released_settings_file_with_auto_asks_for_a_token(new_lab):
    lab = new_lab(http_access="auto")
    assert [ask(lab, path).status for path in ("/", "/metrics", "/healthz")] == [401, 401, 200]


@pytest.mark.usefixtures("off_loopback")
def test_an_open_server_needs_no_token_and_is_scraped_by_any_name(new_lab):
    lab = new_lab(http_access="open", advertise=("gpus.lab.example:7440",))
    assert lab.server.http_url.startswith("http://")
    assert [ask(lab, "/", Host=name).status for name in ("gpus.lab.example", "192.0.2.7")] == [
        200
    ] * 2
    assert [ask(lab, path, Host="other").status for path in ("/", "/metrics", "/healthz")] == [
        421,
        200,
        200,
    ]


@pytest.mark.parametrize("name", ["*.lab.example", "one.example,two.example", " "])
def test_a_name_that_no_browser_could_send_is_refused_at_the_start(new_lab, name):
    with pytest.raises(InputError, match="--http-host takes one whole name"):
        new_lab(http_host=(name,))


def test_every_reply_carries_a_strict_policy(new_lab):
    lab = new_lab()
    for path in ("/", "/sign-in", "/static/icon.svg", "/static/none", "/healthz"):
        policy = ask(lab, path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none';")
        assert "unsafe" not in policy
    assert ask(lab, "/", Cookie=cookie_of(lab, lab.admin)).headers["Cache-Control"] == "no-store"
