"""Adding, changing and deleting cases, in the app's own data set."""

import time
from contextlib import suppress

from flask import Blueprint, abort, current_app, render_template, request, url_for

from resectionprep.system.files import remove
from resectionprep.web.cases import uploads
from resectionprep.web.cases.store import SCANS, Store
from resectionprep.web.cases.uploads import Upload
from resectionprep.web.routes.common import choice, label_of, site, text
from resectionprep.web.study import key_of

pages = Blueprint("uploads", __name__)

_MAX_NAME = 80


def _store() -> Store:
    return site().store or abort(404)


def _going() -> dict[str, Upload]:
    return current_app.extensions.setdefault("uploads", {})


def _upload(number: str) -> Upload:
    return _going().get(number) or abort(404, "This upload was given up. Press Start again.")


@pages.app_context_processor
def form_limits() -> dict:
    return {"form_limits": {"bytes": uploads.MAX_BYTES, "files": uploads.MAX_FILES, "name": _MAX_NAME}}


@pages.before_app_request
def drop_abandoned() -> None:
    """DICOM names the patient, so an upload whose page has gone does not stay."""
    for number, upload in list(_going().items()):
        if time.monotonic() - upload.touched > uploads.ABANDONED_S:
            give_up(number)


@pages.get("/cases/<key>/change")
def change(key: str) -> str:
    return render_template("change.html", case=_store().case(label_of(key)), key=key)


@pages.post("/uploads")
def create() -> dict:
    engines = ("builtin", "freesurfer", *["antspynet"] * bool(_store().antspynet_dir))
    options = {
        "registration": choice("registration", "deformable", "rigid"),
        "parcellation": choice("parcellation", *engines),
        "one_cavity": choice("cavities", "several", "one") == "one",
    }
    upload = Upload(
        Upload.new_folder(_store()),
        text("name", _MAX_NAME),
        options,
        own_mask=choice("outline", "automatic", "own") == "own",
        label=label_of(request.form["case"]) if "case" in request.form else None,
        keeps=tuple(request.form.getlist("keep")),
        series={role: chosen for role in SCANS if (chosen := request.form.get(f"{role}_series"))},
    )
    _going()[upload.folder.name] = upload
    return {"url": url_for(".give_up", number=upload.folder.name)}


@pages.put("/uploads/<number>/<any(postop, preop, mask, labels):role>")
def receive(number: str, role: str) -> dict:
    name, folder = request.args["name"], request.args.get("folder", "")
    with _store().lock:
        _upload(number).receive(role, name, folder, request.stream, request.content_length or 0)
    return {}


@pages.delete("/uploads/<number>/")
def give_up(number: str) -> dict:
    with _store().lock, suppress(KeyError):
        remove(_going().pop(number).folder)
    return {}


@pages.post("/uploads/<number>/start")
def start(number: str) -> dict:
    store, jobs, upload = _store(), site().jobs, _upload(number)
    try:
        checked = upload.check(store)  # It takes seconds, so the lock is not held.
        with store.lock:
            busy = upload.label in jobs.queue
            if upload.label:
                label_of(key_of(upload.label))
                jobs.cancel(upload.label)
            case, needs_a_run = upload.apply(store, *checked)
            if needs_a_run or busy:
                jobs.submit(case.label)
    finally:
        give_up(number)
    return {"key": key_of(case.label)}


@pages.post("/cases/<key>/swap")
def swap(key: str) -> dict:
    with _store().lock:
        uploads.swap_scans(_store(), label := label_of(key), site().jobs.cancel)
        site().jobs.submit(label)
    return {}


@pages.delete("/cases/<key>/")
def delete(key: str) -> dict:
    with _store().lock:
        site().jobs.cancel(label := label_of(key))
        _store().delete(label)
    return {}
