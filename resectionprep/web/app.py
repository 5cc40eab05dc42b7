"""Putting the app together."""

import logging
from typing import Any

from flask import Flask, render_template, request
from werkzeug.exceptions import HTTPException

from resectionprep import __version__
from resectionprep.errors import UserError, as_user_error
from resectionprep.reports.content import DISCLAIMER, number
from resectionprep.web import guard
from resectionprep.web.cases.store import ROLES, Store
from resectionprep.web.jobs import Jobs
from resectionprep.web.routes import cohort, review, uploads
from resectionprep.web.routes.common import Site

log = logging.getLogger(__name__)


def _explain(error: Exception) -> tuple[Any, int]:
    """A page for a browser that followed a link, and JSON for the app's scripts."""
    if isinstance(error, HTTPException):
        message, code = error.description, error.code or 500
    elif isinstance(error, UserError | OSError):
        message, code = str(as_user_error(error)), 400 if isinstance(error, UserError) else 500
    else:
        log.error("A request failed", exc_info=error)
        message, code = f"This could not be done ({error!r}). A file of the case may be damaged.", 500
    if "text/html" in request.accept_mimetypes.values():
        return render_template("error.html", message=message), code
    return {"message": message} | {name: getattr(error, name, {}) for name in ("faults", "series")}, code


def create_app(jobs: Jobs, token: str, store: Store | None = None) -> Flask:
    """The app for the study that `jobs` works on. With the `store` that holds that study, it takes uploads."""
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.extensions["site"] = Site(jobs.study, jobs, store)
    app.jinja_env.filters["number"] = number
    app.jinja_env.globals.update(version=__version__, disclaimer=DISCLAIMER, store=store, study=jobs.study, roles=ROLES)
    guard.protect(app, token)
    for routes in (cohort, review, *[uploads] * bool(store)):
        app.register_blueprint(routes.pages, url_prefix=f"/{token}")
    app.register_error_handler(Exception, _explain)
    return app
