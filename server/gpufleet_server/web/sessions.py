"""Signing in, with a token or a one-time link, and signing out."""

import re

from flask import redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug import Response
from werkzeug.exceptions import Forbidden

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.security import sign_ins
from gpufleet_server.security.refusals import refusal_reason
from gpufleet_server.store.credentials import READERS
from gpufleet_server.web.access import COOKIE, Access, hostname_of, local_user

# A path here, and not "//elsewhere" or "/\elsewhere".
_OWN_PAGE = re.compile(r"/([a-z][a-z./-]*)?(\?[!-~]*)?")


def sign_in(access: Access) -> ResponseReturnValue:
    if not access.needs_token:
        return redirect(url_for("fleet"), 303)
    if request.method == "POST":
        return _sign_in_with_token(access)
    code = request.args.get("code")
    # Not on HEAD: a program that previews the link must not use it up.
    if code and request.method == "GET":
        if cookie := sign_ins.use_link(access.database, code, local_user()):
            return _signed_in(cookie, "/")
    if access.has_session():
        return redirect(url_for("fleet"), 303)
    if code:
        problem = "That link has been used or has expired. For another, run: gpufleet page"
        return form("/", problem), 401
    return form("/")


def sign_out(access: Access) -> ResponseReturnValue:
    require_own_form()
    if access.has_session():
        cookie, user = request.cookies[COOKIE], local_user()
        with access.database.writing() as connection:
            sign_ins.end_session(connection, cookie, user)
    response = redirect(url_for("sign_in"), 303)
    response.delete_cookie(COOKIE)
    return response


def form(next_page: str, problem: str | None = None) -> str:
    return render_template("sign_in.html", wanted=_own_page(next_page), problem=problem)


def _sign_in_with_token(access: Access) -> ResponseReturnValue:
    require_own_form()
    next_page, token = request.form.get("next", "/"), request.form.get("token", "")
    try:
        decode_token(token)
    except InputError as error:
        return form(next_page, str(error)), 401
    caller, user = access.caller_for(token), local_user()
    if refusal_reason(caller, READERS):
        why = "It has ended, is another server's, or is not a viewer's or an admin's."
        return form(next_page, f"That token does not open this page. {why}"), 401
    with access.database.writing() as connection:
        cookie = sign_ins.begin_session(connection, caller, user)
    return _signed_in(cookie, next_page)


def _signed_in(cookie: str, next_page: str) -> Response:
    response = redirect(_own_page(next_page), 303)
    response.set_cookie(
        COOKIE,
        cookie,
        max_age=sign_ins.SESSION_SECONDS,
        # Behind a proxy that ends TLS, only these headers show that HTTPS is in use.
        secure=request.is_secure
        or request.headers.get("X-Forwarded-Proto") == "https"
        or request.headers.get("Origin", "").startswith("https://"),
        httponly=True,
        # With Strict, a link from Grafana or a mail would arrive signed out.
        samesite="Lax",
    )
    return response


def _own_page(next_page: str) -> str:
    return next_page if _OWN_PAGE.fullmatch(next_page) else "/"


def require_own_form() -> None:
    """Refuse a POST that another site made the browser send."""
    if site := request.headers.get("Sec-Fetch-Site"):
        is_own = site in ("same-origin", "none")
    else:
        host = request.headers.get("Host", "")
        is_own = hostname_of(request.headers.get("Origin", host)) == hostname_of(host)
    if not is_own:
        raise Forbidden("That form came from another site. Open this page and try again there.")
