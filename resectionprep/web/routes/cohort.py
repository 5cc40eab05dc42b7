"""The list of cases, and their jobs."""

import io
from dataclasses import asdict

from flask import Blueprint, Response, abort, render_template, send_file

from resectionprep.bids import derivatives
from resectionprep.bids.ratings import require_known
from resectionprep.bids.records import Record
from resectionprep.errors import UserError
from resectionprep.reports.content import section_content
from resectionprep.runner import again
from resectionprep.runner.staleness import software_digest
from resectionprep.system.files import without_folders
from resectionprep.web import listing, results
from resectionprep.web.cases import uploads
from resectionprep.web.cases.store import ROLES
from resectionprep.web.routes.common import label_of, session_of, session_or_none, site
from resectionprep.web.study import Session

pages = Blueprint("cohort", __name__)


def remade(label: str) -> bool:
    """Whether a run would find a subject's cavities anew, as another version of the software made its results."""
    return Record(site().study.out_dir, label).read().get("Software") != software_digest("stages")


@pages.get("/")
def home() -> str:
    return render_template("home.html")


@pages.get("/cases")
def cases() -> dict:
    study, store, queue, rows = site().study, site().store, site().jobs.queue, []
    try:
        require_known(study.out_dir, study.bids_dir)
    except UserError as error:  # A rejection may be in that row, so no case can be shown as it stands.
        return {"rows": [], "busy": False, "trouble": str(error)}
    for label in study.labels():
        about = {"label": label, "name": site().name_of(label), "created": store.case(label).created if store else 0}
        for row in listing.rows(study, label):
            if label in queue:
                marks = [mark for mark in row["marks"] if mark not in ("to update", "not processed", "failed")]
                row["marks"] = ["working" if label == queue[0] else "waiting", *marks]
            rows.append(about | row | {"remade": "to update" in row["marks"] and remade(label)})
    return {"rows": rows, "busy": bool(queue)}


@pages.get("/cases/<key>/thumbnail")
def thumbnail(key: str) -> Response:
    session = session_of(key)
    path = derivatives.thumbnail(session.study.out_dir, session.label, session.name)
    return send_file(path) if path.exists() else abort(404, "This case has no thumbnail.")


def _in_users_words(message: str, label: str) -> str:
    """A message with the names of the user's files in place of those of our copies."""
    if store := site().store:
        for role, about in store.case(label).files.items():
            if (path := store.file(label, role)) and about.get("name"):
                message = message.replace(path.name, f"{about['name']} (the {ROLES[role].lower()})")
    return message


@pages.get("/cases/<key>/state")
def state(key: str) -> dict:
    """What a case's page asks for every few seconds."""
    label, jobs, store = label_of(key), site().jobs, site().store
    session: Session | None = None
    try:
        error, session = Record(site().study.out_dir, label).read().get("Error"), session_or_none(key)
        revision = session and session.revision
    except listing.DAMAGE as damage:
        error, session, revision = listing.damage_text(damage), None, None
    queue, case = jobs.queue, store and store.case(label)
    shown = {
        "ahead": queue.index(label) if label in queue else None,
        "activities": jobs.activities(label),
        "error": error and _in_users_words(error, label),
        "session": session,
        "key": key,
        "has_log": jobs.log_of(label).exists(),
    }
    about = {"case": case and asdict(case), "twins": store and case and uploads.twins(store, case), "key": key}
    early = None
    if session and (measured := jobs.measured(label, session.name)):
        values = {
            "session": session,
            "content": section_content(session.name, measured.result, [], measured.table, None),
        }
        early = {name: render_template(f"{name}.html", **values) for name in ("summary", "notes", "tables")}
    return {
        "early": early,
        "name": site().name_of(label) + (f", ses-{session.name}" if session and not store else ""),
        "busy": label in queue,
        "revision": revision,
        "remade": bool(session) and remade(label),
        "parts": {"status": render_template("status.html", **shown), "inputs": render_template("inputs.html", **about)},
    }


@pages.post("/cases/<key>/start")
def start(key: str) -> dict:
    site().jobs.submit(label_of(key))
    return {}


@pages.post("/cases/<key>/draw")
def draw(key: str) -> dict:
    """For a post-op FLAIR, T2w or CT, which the networks do not outline."""
    label, study = label_of(key), site().study
    again.start_drawing(study.bids_dir, label, *study.options(label, site().jobs.settings_for(label)))
    return start(key)


@pages.post("/cases/<key>/cancel")
def cancel(key: str) -> dict:
    site().jobs.cancel(label_of(key))
    return {}


@pages.get("/cases/<key>/log")
def log(key: str) -> Response:
    """The latest job's log, with no folder of this computer in it."""
    if not (path := site().jobs.log_of(label_of(key))).exists():
        abort(404, "This case has no log.")
    shared = without_folders(path.read_text(encoding="utf-8")).encode()
    return send_file(io.BytesIO(shared), as_attachment=True, download_name="log.txt")


@pages.get("/cases/<key>/zip")
def archive(key: str) -> Response:
    label, study = label_of(key), site().study
    packed = results.archive(study, label, study.sessions(label))
    return send_file(packed, as_attachment=True, download_name=f"sub-{label}.zip")
