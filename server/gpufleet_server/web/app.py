"""The Flask app: its routes, common headers and error pages."""

from functools import partial

from flask import Flask, Response, g, make_response, render_template, request
from jinja2 import StrictUndefined
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from gpufleet_proto.errors import InputError
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.metrics.exporter import CONTENT_TYPE, Exporter
from gpufleet_server.web import formatting, manual_pages, query, sessions
from gpufleet_server.web.access import FOR_PROGRAMS, Access
from gpufleet_server.web.http_server import PASTE_PATH
from gpufleet_server.web.pages import PAGES, explain

_MAX_FORM_BYTES = 16 << 10
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(fleet: Fleet, exporter: Exporter, access: Access) -> Flask:
    app = Flask(__package__)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_FORM_BYTES
    app.jinja_options = {
        "finalize": formatting.visible,
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(formatting.FILTERS)
    app.jinja_env.globals.update(
        formatting.GLOBALS, here=query.here, HIDES_USERS=fleet.privacy.hides
    )

    app.before_request(access.guard)
    app.add_url_rule(
        "/sign-in", "sign_in", partial(sessions.sign_in, access), methods=["GET", "POST"]
    )
    app.add_url_rule("/sign-out", "sign_out", partial(sessions.sign_out, access), methods=["POST"])
    app.add_url_rule("/docs/<name>", "manual", manual_pages.show)
    app.add_url_rule(PASTE_PATH, "explain", explain.show, methods=["GET", "POST"])
    for path, (endpoint, show) in PAGES.items():
        app.add_url_rule(path, endpoint, partial(show, fleet))

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(exporter.scrape(), content_type=CONTENT_TYPE)

    @app.get("/healthz")
    def health() -> Response:
        problem = fleet.database.problem()
        return _text(problem, 503) if problem else _text("ok")

    @app.after_request
    def protect(response: Response) -> Response:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        if response.status_code == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response

    @app.errorhandler(SQLAlchemyError)
    def database_failed(error: SQLAlchemyError) -> Response:
        if not isinstance(error, DBAPIError):
            app.logger.error("The database failed: %s", error)
        return _problem("The database is failing; see the server's log.", 503)

    app.register_error_handler(InputError, lambda error: _problem(str(error), 400))
    app.register_error_handler(HTTPException, _refusal)
    return app


def _refusal(error: HTTPException) -> Response:
    status, message = error.code or 500, str(error.description)
    if status == 401 and g.get("may_sign_in") and request.endpoint not in FOR_PROGRAMS:
        next_page = f"{request.path}?{request.query_string.decode('latin-1')}".removesuffix("?")
        problem = message if "Authorization" in request.headers else None
        return make_response(sessions.form(next_page, problem), status)
    # Under a name that is refused, the stylesheet would be refused too.
    if status in (401, 421):
        return _text(message, status)
    response = _problem(message, status)
    if isinstance(error, MethodNotAllowed):
        response.allow.update(error.valid_methods or ())
    return response


def _problem(message: str, status: int) -> Response:
    if request.endpoint in FOR_PROGRAMS:
        return _text(message, status)
    return make_response(render_template("problem.html", problem=message, code=status), status)


def _text(text: str, status: int = 200) -> Response:
    return Response(f"{text}\n", status, content_type="text/plain; charset=utf-8")
