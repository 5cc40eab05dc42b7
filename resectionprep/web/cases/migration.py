"""From format 1, where each case had its own folders of scans and results, and its own kind of rating.

A case is copied first, and its old folder moved away last, so a migration that is cut short is simply made again.
"""

import json
import logging
import re
import shutil
from contextlib import suppress
from pathlib import Path

from resectionprep.bids import derivatives, review
from resectionprep.bids.corrections import MaskFiles, checksum_on
from resectionprep.bids.ratings import save_review
from resectionprep.bids.records import Record
from resectionprep.errors import UserError
from resectionprep.qc.review import Review
from resectionprep.system.files import atomic, copy, digest, remove, sidecar_of, write_json
from resectionprep.web.cases.store import Case, Store

log = logging.getLogger(__name__)


def _read(path: Path) -> dict:
    """A damaged file counts as empty. It stays in the case's folder under `format-1`."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _keep(mask: Path, target: Path) -> None:
    with atomic(target) as partial:
        copy(mask, partial)


def adopt_results(store: Store, label: str, results: Path) -> None:
    """Make a format 1 case's `results` the subject's, as measured with the corrections that it now has."""
    out, own, entry = store.study.out_dir, f"sub-{label}", Record(results, label).read()
    store.remove_results(label)
    for path in (*results.glob(f"{own}.*"), *results.glob(f"{own}/**/*"), *results.glob(f"{derivatives.STAGES}/*/*")):
        if path.is_file():
            _keep(path, out / path.relative_to(results))
    if "Sessions" in entry:
        session = entry["Sessions"]["postop"]
        session.pop("Scan", None)
        if scan := store.file(label, "postop"):
            session |= {"Source": f"bids:raw:{scan.relative_to(store.study.bids_dir)}", "Digest": digest(scan)}
        entry["Corrections"] = {"postop": review.correction_digests(out, label, "postop")}
        write_json(Record(out, label).path, entry)


def _ratings(folder: Path, label: str, shown: str) -> list[Review]:
    """Ratings were kept by their mask's checksum or, at first, by its kind. The comment goes with the `shown` mask."""
    stored, ratings = _read(folder / "review.json"), _read(folder / "ratings.json")
    if not ratings and stored.get("Rating"):
        rated = folder / ("corrected" if stored.get("RatedMask") == "corrected" else "original")
        ratings = {MaskFiles(rated, label, "postop", "cavity").sidecar.get("VoxelChecksum"): stored["Rating"]}
    known = {mask if re.fullmatch("[0-9a-f]{64}", mask or "") else "0" * 64: rating for mask, rating in ratings.items()}
    comment = stored.get("Comment") or ""
    return [Review(rating, comment * (mask == shown), "", mask) for mask, rating in ({shown: ""} | known).items()]


def _migrate(store: Store, folder: Path, old: dict) -> None:
    label, out = old["label"], store.study.out_dir
    options = {name: old["options"][name] for name in ("registration", "parcellation", "one_cavity")}
    if label in store.study.labels() and store.case(label).created != old["created"]:
        raise ValueError(f"another case has the label {label}; rename that one")
    inputs = {role: folder / name for role, name in old["inputs"].items()}
    files = {role: {"name": p.name, "series": _read(sidecar_of(p)).get("DicomSeries")} for role, p in inputs.items()}
    store.save(Case(label, old["name"], options, files, old["created"]))
    for role, path in inputs.items():
        store.put(label, role, path if path.exists() else None)  # Results outlive scans that a user has deleted.
    first, corrected = (MaskFiles(folder / name, label, "postop", "cavity") for name in ("original", "corrected"))
    published, draft = MaskFiles(out, label, "postop", "cavity"), folder / "corrected_mask.nii.gz"
    corrections = review.corrections_of(published)
    review.retire(corrections)
    if first.path.exists():
        _keep(first.path, review.first_of(published))
    if corrected.path.exists():
        _keep(corrected.path, corrections.path)
    if results := next((masks.root for masks in (corrected, first) if masks.root.exists()), None):
        adopt_results(store, label, results)
    if draft.exists():
        review.retire(corrections)
        _keep(draft, corrections.path)
    shown = checksum_on(draft, draft) if draft.exists() else published.sidecar.get("VoxelChecksum", "0" * 64)
    for one in _ratings(folder, label, shown):
        save_review(out, label, "postop", one, one)
    if old["status"] == "failed":
        Record(out, label).fail(old["error"])


def migrate(store: Store) -> list[str]:
    """Bring over every case of format 1. Returns the labels of those that were waiting for a job."""
    waiting = []
    for folder in sorted(store.root.glob("cases/*/")):
        if (old := _read(folder / "case.json")).get("status") == "uploading":
            remove(folder)
            continue
        try:
            _migrate(store, folder, old)
        except (UserError, ValueError, LookupError, TypeError) as error:
            log.warning("The case in %s cannot be opened, and is left as it is: %r", folder, error)
            continue
        waiting += [old["label"]] * (old["status"] in ("queued", "running"))
        store.earlier(old["label"]).parent.mkdir(exist_ok=True)
        kept = Path(shutil.move(folder, store.earlier(old["label"])))
        remove(*(kept / name for name in ("inputs", "work", "unfinished")))
    return waiting
