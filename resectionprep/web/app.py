"""The app's addresses."""

import io
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from typing import Any

from flask import Blueprint, Flask, Response, abort, current_app, render_template, request, send_file, url_for
from werkzeug.exceptions import HTTPException

from resectionprep import __version__
from resectionprep.errors import UserError, as_user_error
from resectionprep.imaging.series import series_of
from resectionprep.parcellation.regions import REGIONS
from resectionprep.reports.content import DISCLAIMER, number
from resectionprep.web import corrections, guard, results, reviews, uploads
from resectionprep.web.cases import CANCELLED, DAMAGED, DONE, FAILED, UPLOADING, Case, remove
from resectionprep.web.jobs import Jobs
from resectionprep.web.reviews import RATINGS, Review

log = logging.getLogger(__name__)

_MAX_NAME, _MAX_COMMENT = 80, 5000
_CHANGED = "This case was changed in another window. Reload the page."
_PARTS = ("summary", "notes", "tables", "downloads")
_IDLE = (DONE, FAILED, CANCELLED)

pages = Blueprint("pages", __name__)


def _jobs() -> Jobs:
    return current_app.extensions["jobs"]


@contextmanager
def _case(case_id: str, *statuses: str, finished: bool = False) -> Iterator[Case]:
    """A case that nothing else changes meanwhile. It must have one of `statuses`, and results if `finished`."""
    with _jobs().store.lock:
        case = _jobs().store.find(case_id)
        if case is None or (finished and not case.results):
            abort(404, "There is no such case. It may have been deleted.")
        outdated = request.args.get("revision", case.revision, int) != case.revision
        if outdated or (statuses and case.status not in statuses):
            abort(409, _CHANGED)
        yield case


def _field(name: str, *allowed: str) -> str:
    if (value := request.form.get(name, allowed[0])) not in allowed:
        abort(400, f"{name} must be one of: {', '.join(allowed)}.")
    return value


def _text(name: str, longest: int) -> str:
    if len(text := request.form.get(name, "").replace("\r\n", "\n").strip()) > longest:
        abort(400, f"The {name} may have up to {longest:,} characters.")
    return text


@pages.get("/")
def home() -> str:
    limits = {"bytes": uploads.MAX_BYTES, "files": uploads.MAX_FILES, "name": _MAX_NAME}
    return render_template("home.html", antspynet=bool(_jobs().antspynet_dir), limits=limits, roles=uploads.ROLES)


@pages.get("/niivue.js")
def niivue() -> Response:
    return send_file(str(distribution("nilearn").locate_file("nilearn/_assets/js/niivue.umd.js")))


def _row(case: Case) -> dict:
    if results.damage(case):
        return {"case": case, "status": DAMAGED}
    if not case.results:
        return {"case": case, "status": case.status}
    line = results.result(case).headline
    return {"case": case, "status": case.status, "headline": line, "rating": Review.of(case).rating}


@pages.get("/cases")
def case_list() -> dict:
    with (store := _jobs().store).lock:
        cases = store.cases()
        busy = any(case.busy for case in cases) or bool(store.uploads())
        return {"html": render_template("list.html", rows=map(_row, cases)), "busy": busy}


@pages.post("/cases")
def create() -> dict:
    options = {
        "own_mask": _field("outline", "automatic", "own") == "own",
        "registration": _field("registration", "deformable", "rigid"),
        "parcellation": _field("parcellation", "builtin", "freesurfer", *["antspynet"] * bool(_jobs().antspynet_dir)),
        "one_cavity": _field("cavities", "several", "one") == "one",
    }
    return {"url": url_for(".case_page", case_id=_jobs().store.create(_text("name", _MAX_NAME), options).id)}


@pages.put("/cases/<case_id>/files/<any(postop, preop, mask, labels):role>")
def upload(case_id: str, role: str) -> dict:
    with _case(case_id, UPLOADING) as case:
        name, folder = request.args["name"], request.args.get("folder", "")
        uploads.receive(case, role, name, folder, request.stream, request.content_length or 0)
    return {}


@pages.post("/cases/<case_id>/start")
def start(case_id: str) -> dict:
    """Queue a new case, or once more one that failed or was cancelled."""
    with _case(case_id, UPLOADING, FAILED, CANCELLED) as case:
        pass
    try:
        inputs = case.inputs or uploads.accept(case)  # It takes seconds, so the lock is not held.
    except Exception:
        with _jobs().store.lock:
            remove(case.folder)  # The page may be gone, and DICOM names the patient.
        raise
    with _case(case_id, case.status) as case:
        case.inputs = inputs
        _jobs().submit(case)
    return {}


@pages.post("/cases/<case_id>/cancel")
def cancel(case_id: str) -> dict:
    with _case(case_id) as case:
        _jobs().cancel(case)
    return {}


@pages.delete("/cases/<case_id>/")
def delete(case_id: str) -> dict:
    with _case(case_id) as case:
        _jobs().cancel(case)
        corrections.forget(_jobs().store, case)
        remove(*case.folder.glob("*/"))  # First, so that the case is listed until its scans are gone.
        remove(case.folder)
    return {}


@pages.get("/cases/<case_id>/")
def case_page(case_id: str) -> str:
    with _case(case_id) as case:
        if damage := results.damage(case):
            return render_template("damaged.html", case=case, damage=damage)
        regions = {region.index: region.title for region in REGIONS}
        review = {"comment": Review.of(case).comment, "ratings": RATINGS, "longest": _MAX_COMMENT}
        series = {role: series_of(case.input(role)) for role in case.inputs}
        return render_template("case.html", case=case, roles=uploads.ROLES, series=series, regions=regions, **review)


@pages.get("/cases/<case_id>/state")
def state(case_id: str) -> dict:
    with _case(case_id) as case:
        ahead = sum(other.queued < case.queued for other in _jobs().waiting())
        stages = case.activities() if case.busy else []
        return {
            "status": case.status,
            "busy": case.busy,
            "draft": case.draft.exists(),
            "revision": case.revision,
            "html": render_template("status.html", case=case, ahead=ahead, stages=stages),
        }


@pages.get("/cases/<case_id>/result")
def result(case_id: str) -> dict:
    with _case(case_id, finished=True) as case:
        values = {"case": case, "content": results.content(case), "downloads": results.downloads(case)}
        parts = {name: render_template(f"{name}.html", names=results.names_files(case), **values) for name in _PARTS}
        mask, ratings = reviews.shown_mask(case), Review.of(case).ratings
        review = {"mask": mask, "rating": ratings.get(mask), "otherRated": bool(ratings.keys() - {mask})}
        return {"parts": parts, "revision": case.revision, "review": review, **corrections.about(case)}


@pages.get("/cases/<case_id>/volumes/<any(postop, preop, labels):name>.nii")
def volume(case_id: str, name: str) -> Response:
    with _case(case_id, finished=True) as case:
        if name == "preop" and name not in case.inputs:
            abort(404, "This case has no pre-op scan.")
        return Response(corrections.shown_volume(case, name), mimetype="application/octet-stream")


@pages.get("/cases/<case_id>/mask")
def mask(case_id: str) -> Response:
    with _case(case_id, finished=True) as case:
        return Response(corrections.shown_mask(case), mimetype="application/octet-stream")


@pages.put("/cases/<case_id>/mask")
def correct(case_id: str) -> dict:
    with _case(case_id, *_IDLE, finished=True) as case:
        corrections.save_draft(case, request.get_data())
        _jobs().submit(case)
    return {}


@pages.delete("/cases/<case_id>/<any(draft, corrections):what>")
def revert(case_id: str, what: str) -> dict:
    with _case(case_id, *_IDLE, finished=True) as case:
        with reviews.changing_mask(case):
            case.draft.unlink(missing_ok=True) if what == "draft" else corrections.forget(_jobs().store, case)
        case.update(status=DONE, error="", revision=case.revision + 1)
    return {}


@pages.put("/cases/<case_id>/rating")
def save_rating(case_id: str) -> dict:
    """The page names the mask that it showed, so a rating that comes late cannot land on another."""
    with _case(case_id, finished=True) as case:
        review = Review.of(case)
        review.ratings[request.form["mask"]] = _field("rating", *RATINGS)
        review.save()
    return {}


@pages.put("/cases/<case_id>/comment")
def save_comment(case_id: str) -> dict:
    """A page may replace only the comment that it knows as `earlier`. If there is a newer one, it gets that back."""
    with _case(case_id, finished=True) as case:
        review, comment = Review.of(case), _text("comment", _MAX_COMMENT)
        if saved := review.comment in (_text("earlier", _MAX_COMMENT), comment):
            review.comment = comment
            review.save()
        return {"saved": saved, "comment": review.comment}


@pages.get("/cases/<case_id>/download/<key>")
def download(case_id: str, key: str) -> Response:
    with _case(case_id, finished=key not in ("log", "all")) as case:
        if key == "all":
            return send_file(results.archive(case), as_attachment=True, download_name=f"sub-{case.label}.zip")
        if key == "log":
            return send_file(io.BytesIO(results.shared_log(case)), as_attachment=True, download_name="log.txt")
        files = results.downloads(case)
        if key not in files or not files[key][1].exists():
            abort(404, "This case has no such file.")
        _, path, name = files[key]
        # Named by its type, a .gz would be sent as an encoding, which browsers unpack.
        return send_file(path, "application/octet-stream", as_attachment=True, download_name=name)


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
    return {"message": message, "role": getattr(error, "role", None)}, code


def create_app(jobs: Jobs, token: str) -> Flask:
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.extensions["jobs"] = jobs
    app.jinja_env.filters.update(number=number, day=lambda when: time.strftime("%d %b %Y, %H:%M", time.localtime(when)))
    app.jinja_env.globals.update(version=__version__, disclaimer=DISCLAIMER, root=jobs.store.root)
    guard.protect(app, token)
    app.register_blueprint(pages, url_prefix=f"/{token}")
    app.register_error_handler(Exception, _explain)
    return app
