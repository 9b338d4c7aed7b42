"""Signing in and out.

A browser sends a cookie to every port of a host, and so to whatever else runs there. So the cookie
holds no token, only a signed note of which was shown, and that opens nothing but the page.
"""

import re

from flask import Flask, g, redirect, render_template, request, session, url_for
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.web.access import Access, name_in

COOKIE = "gpufleet_session"
_COOKIE_SECONDS = 30 * 86400
# A path here, and not "//elsewhere" or "/\elsewhere".
_OWN_PAGE = re.compile(r"/[a-z]*(\?[!-~]*)?")


class _Cookies(SecureCookieSessionInterface):
    def get_cookie_secure(self, _app: Flask) -> bool:
        """Behind a proxy that ends TLS, only the browser's own word tells."""
        return request.is_secure or request.headers.get("Origin", "").startswith("https://")


def keep_in_cookies(app: Flask, key: bytes) -> None:
    app.secret_key, app.session_interface = key, _Cookies()
    app.config.update(
        SESSION_COOKIE_NAME=COOKIE,
        # With Strict, a link from Grafana or a mail would arrive signed out.
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=_COOKIE_SECONDS,
    )


def sign_in(access: Access) -> ResponseReturnValue:
    if not access.needs_token or (request.method != "POST" and g.get("is_signed_in")):
        return redirect(url_for("fleet"), 303)
    if request.method != "POST":
        return form("/")
    _require_own_form()
    wanted = request.form.get("next", "/")
    try:
        token = decode_token(request.form.get("token", ""))
    except InputError as error:
        return form(wanted, str(error)), 401
    if not (reader := access.reader_with(token.secret)):
        why = "It has ended, is another server's, or is not a viewer's or an admin's."
        return form(wanted, f"That token does not open this page. {why}"), 401
    session["token"], session.permanent = [reader.id, reader.created_at], True
    return redirect(_own_page(wanted), 303)


def sign_out() -> ResponseReturnValue:
    _require_own_form()
    session.clear()
    return redirect(url_for("sign_in"), 303)


def form(wanted: str, problem: str | None = None) -> str:
    return render_template("sign_in.html", wanted=_own_page(wanted), problem=problem)


def _own_page(wanted: str) -> str:
    return wanted if _OWN_PAGE.fullmatch(wanted) else "/"


def _require_own_form() -> None:
    if site := request.headers.get("Sec-Fetch-Site"):
        is_own = site in ("same-origin", "none")
    else:
        host = request.headers.get("Host", "")
        is_own = name_in(request.headers.get("Origin", host)) == name_in(host)
    if not is_own:
        raise Forbidden("That form came from another site. Open this page and try again there.")
