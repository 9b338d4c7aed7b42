"""Signing in and out. The browser keeps the token; the server keeps nothing."""

import re

from flask import g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden

from gpufleet_proto.errors import InputError
from gpufleet_proto.tokens import decode_token
from gpufleet_server.web.access import COOKIE, Access, name_in

_COOKIE_SECONDS = 30 * 86400
# A path here, and not "//elsewhere" or "/\elsewhere".
_OWN_PAGE = re.compile(r"/[a-z]*(\?[!-~]*)?")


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
    if not access.admits(token.secret):
        why = "It has ended, is another server's, or is not a viewer's or an admin's."
        return form(wanted, f"That token does not open this page. {why}"), 401
    response = redirect(_own_page(wanted), 303)
    # Lax, since with Strict a link from Grafana or a mail would arrive signed out.
    response.set_cookie(
        COOKIE, token.secret, _COOKIE_SECONDS, secure=_uses_tls(), httponly=True, samesite="Lax"
    )
    return response


def sign_out() -> ResponseReturnValue:
    _require_own_form()
    response = redirect(url_for("sign_in"), 303)
    response.delete_cookie(COOKIE, secure=_uses_tls(), httponly=True, samesite="Lax")
    return response


def form(wanted: str, problem: str | None = None) -> str:
    return render_template("sign_in.html", wanted=_own_page(wanted), problem=problem)


def _own_page(wanted: str) -> str:
    return wanted if _OWN_PAGE.fullmatch(wanted) else "/"


def _uses_tls() -> bool:
    """Behind a proxy that ends TLS, only the browser's own word tells."""
    return request.is_secure or request.headers.get("Origin", "").startswith("https://")


def _require_own_form() -> None:
    if site := request.headers.get("Sec-Fetch-Site"):
        is_own = site in ("same-origin", "none")
    else:
        host = request.headers.get("Host", "")
        is_own = name_in(request.headers.get("Origin", host)) == name_in(host)
    if not is_own:
        raise Forbidden("That form came from another site. Open this page and try again there.")
