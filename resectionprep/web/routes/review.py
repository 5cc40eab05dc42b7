"""One case: looking at it, correcting its mask, rating it, and downloading its results."""

import getpass
from dataclasses import asdict
from functools import cache
from threading import Thread

from flask import Blueprint, Response, abort, render_template, request, send_file

from resectionprep.bids.ratings import save_review
from resectionprep.bids.review import editing
from resectionprep.cavity import clicks
from resectionprep.cavity.supplied import checksum
from resectionprep.errors import UserError
from resectionprep.parcellation.regions import REGIONS
from resectionprep.qc.review import RATINGS, Review
from resectionprep.web import mending, results
from resectionprep.web.cases.migration import adopt_results
from resectionprep.web.places import places
from resectionprep.web.routes.common import choice, session_of, site, text
from resectionprep.web.study import Session, key_of
from resectionprep.web.volumes import VOLUMES, Frame

pages = Blueprint("review", __name__)

_MAX_COMMENT, _MAX_REVIEWER = 5000, 80
_PARTS = ("summary", "notes", "tables", "downloads")
_CHANGED = "This case was changed in another window."


@cache
def _load_the_mender() -> None:
    Thread(target=clicks.warm_up, daemon=True).start()


@pages.get("/review")
def page() -> str:
    regions = [{"index": region.index, "title": region.title} for region in REGIONS]
    limits = {"comment": _MAX_COMMENT, "reviewer": _MAX_REVIEWER}
    return render_template("review.html", regions=regions, ratings=RATINGS, limits=limits, user=getpass.getuser())


def _for_viewer(session: Session) -> dict:
    """The tables are shown even if the scan cannot be."""
    try:
        frame = Frame.of(session)
        present = {"preop": session.scan("preop"), "regions": session.path("remnant").exists()}
        further = [name for name, there in present.items() if there]
        return {"frame": frame.describe(session), "places": places(session, frame), "further": further}
    except UserError as error:
        return {"trouble": str(error)}


@pages.get("/cases/<key>/result")
def result(key: str) -> dict:
    try:
        session_of(key).take_in_edits()
        trouble = {}
    except UserError as error:
        trouble = {"trouble": str(error)}
    session = session_of(key)
    values = {"session": session, "content": results.content(session), "downloads": results.downloads(session)}
    values |= {"names_files": results.names_files(session), "key": key_of(session.label, session.name)}
    return {
        "key": values["key"],
        "name": site().name_of(session.label) + f", ses-{session.name}" * (not site().store),
        "revision": session.revision,
        "mask": session.mask_checksum,
        "outdated": results.outdated(session),
        "reviews": [asdict(review) for review in session.reviews],
        "parts": {name: render_template(f"{name}.html", **values) for name in _PARTS},
    } | (trouble or _for_viewer(session))


@pages.post("/cases/<key>/volumes/<any(postop, preop, mask, regions):name>")
def volume(key: str, name: str) -> Response:
    """A byte for each voxel of the frame that is sent, with x running fastest."""
    session = session_of(key)
    if name == "mask" and request.args.get("mask") != session.mask_checksum:
        abort(409, _CHANGED)
    data = VOLUMES[name](session, Frame.from_page(session, request.get_json()))
    return Response(data.tobytes("F"), mimetype="application/octet-stream")


@pages.post("/mender")
def load_mender() -> dict:
    _load_the_mender()
    return {}


@pages.post("/cases/<key>/mender")
def prepare_clicks(key: str) -> dict:
    mending.mender_for(session_of(key))
    return {}


@pages.post("/cases/<key>/click")
def click(key: str) -> dict:
    return {"changed": mending.click(session_of(key), request.get_json())}


@pages.put("/cases/<key>/mask")
def correct(key: str) -> dict:
    """`merged` says that the mask had been changed elsewhere since the page got it, and has both changes now."""
    session_of(key).take_in_edits()
    with editing(site().study.out_dir):
        session, sent = session_of(key), request.get_json()
        merged = session.mask_checksum != sent["mask"]
        session.save(mask := mending.drawn(session, Frame.from_page(session, sent["frame"]), sent))
    site().jobs.submit(session.label, first=True)
    return {"mask": checksum(mask), "merged": merged}


@pages.delete("/cases/<key>/corrections")
def revert(key: str) -> dict:
    if (session := session_of(key)).mask_checksum != request.args["mask"]:
        abort(409, _CHANGED)
    session.give_up_corrections()
    if (store := site().store) and (first := store.earlier(session.label) / "original").exists():
        site().jobs.cancel(session.label)
        adopt_results(store, session.label, first)
    else:
        site().jobs.submit(session.label, first=True)
    return {}


@pages.put("/cases/<key>/review")
def rate(key: str) -> dict:
    """The page names the mask that it showed, so a rating that comes late cannot land on another."""
    session, mask = session_of(key), request.form["mask"]
    if len(mask) != 64 or set(mask) - set("0123456789abcdef"):
        abort(400, "mask must be a checksum.")
    new = Review(choice("rating", "", *RATINGS), text("comment", _MAX_COMMENT), text("reviewer", _MAX_REVIEWER), mask)
    earlier = Review(choice("earlier_rating", "", *RATINGS), request.form.get("earlier_comment", ""))
    return asdict(save_review(session.study.out_dir, session.label, session.name, new, earlier))


@pages.get("/cases/<key>/download/<what>")
def download(key: str, what: str) -> Response:
    session = session_of(key)
    if request.args.get("revision", session.revision) != session.revision:
        abort(409, f"{_CHANGED} Reload its page.")
    if results.outdated(session):
        abort(409, "The files are from before the latest correction or rating. Update the case first.")
    if what not in (files := results.downloads(session)):
        abort(404, "This case has no such file.")
    _, path, name = files[what]
    # Named by its type, a .gz would be sent as an encoding, which browsers unpack.
    return send_file(path, "application/octet-stream", as_attachment=True, download_name=name)
