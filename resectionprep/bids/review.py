"""The corrected masks in `OUT_DIR/review`, which every run uses. No mask that has been there is ever deleted."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from resectionprep.bids import derivatives
from resectionprep.bids.corrections import CORRECTABLE, MaskFiles, checksum_on, stray_masks
from resectionprep.bids.plan import Plan, Postop
from resectionprep.bids.ratings import read_reviews
from resectionprep.bids.records import Record
from resectionprep.bids.settings import Settings
from resectionprep.errors import UsageError
from resectionprep.system.files import atomic, copy, digest, locked

log = logging.getLogger(__name__)

EARLIER = "earlier"  # Within the review folder: the corrections that others have replaced.


def corrections_of(published: MaskFiles) -> MaskFiles:
    """The files in the review folder that correct a `published` mask."""
    return replace(published, root=published.root / derivatives.REVIEW)


def correction_digests(out_dir: Path, subject: str, session: str) -> list[str]:
    """The SHA-256 of each of a session's corrections, which tells quickly whether a run has seen them."""
    masks = (corrections_of(MaskFiles(out_dir, subject, session, output)) for output in CORRECTABLE)
    return [digest(file) for mask in masks for file in mask.files]


def editing(out_dir: Path) -> AbstractContextManager[None]:
    """The lock that whoever changes a correction must hold."""
    return locked(out_dir / derivatives.REVIEW / ".masks.lock")


def first_of(published: MaskFiles) -> Path:
    """Where the app keeps a mask as it was before its first correction."""
    return replace(published, root=published.root / derivatives.REVIEW / EARLIER / "uncorrected").path


def retire(masks: MaskFiles, review_folder: Path | None = None) -> None:
    """Move masks to `earlier/` in a review folder, by default their own. No run reads them there."""
    for file in masks.files:
        kept = (review_folder or masks.root) / EARLIER / digest(file)[:8] / file.relative_to(masks.root)
        kept.parent.mkdir(parents=True, exist_ok=True)
        file.replace(kept)


def _ever_reviewed(published: MaskFiles) -> Iterator[Path]:
    current = corrections_of(published)
    for root in (current.root, *current.root.glob(f"{EARLIER}/*/")):
        yield from replace(current, root=root).files


def is_safe(edit: Path, published: MaskFiles, supplied: Path | None) -> bool:
    """Whether an `edit` in the output folder has a copy: as the `supplied` mask, or in the review folder."""
    grid = published.path if published.path.exists() else edit
    return checksum_on(edit, grid) in {checksum_on(f, grid) for f in (supplied, *_ever_reviewed(published)) if f}


def unused_correction(published: MaskFiles) -> Path | None:
    """A correction that the session's numbers were not made from."""
    files, used = corrections_of(published).files, published.sidecar.get("VoxelChecksum")
    return next((f for f in files if not published.path.exists() or checksum_on(f, published.path) != used), None)


def take_in(published: MaskFiles, supplied: Path | None = None) -> None:
    """Put into the review folder an edit that was saved over a published mask, or beside it."""
    readable = [file for file in published.unused_edits() if file != published.path or published.current_checksum()]
    if not (edits := [file for file in readable if not is_safe(file, published, supplied)]):
        return
    with editing(published.root):
        if other := (edits[1] if len(edits) > 1 else unused_correction(published)):
            raise UsageError(f"{edits[0]} and {other} are different corrections: keep the one that is meant.")
        retire(corrections := corrections_of(published))
        with atomic(corrections.path.with_name(edits[0].name)) as partial:
            copy(edits[0], partial)
    if edits[0] != published.path:
        edits[0].unlink()
    log.info("sub-%s: your edit of %s is now kept in %s", published.subject, edits[0].name, corrections.root)


def _reviewed(postop: Postop, plan: Plan, settings: Settings, before: dict, notes: list[str]) -> Postop:
    """`before` is what the output folder's record says of this session."""
    session, masks = postop.scan.session, {"cavity": postop.cavity, "removed": postop.removed}
    same_scan = before.get("Digest") in (None, digest(postop.scan.path))
    for output, scan in zip(CORRECTABLE, (postop.scan, plan.preop), strict=True):
        published, supplied = MaskFiles(settings.out_dir, plan.label, session, output), masks[output]
        if same_scan:
            take_in(published, supplied)
        if not (files := corrections_of(published).files):
            continue
        if postop.clicks and output == "cavity":
            raise UsageError(f"{files[0]} already corrects this mask. Click in the app, or use another output folder.")
        if not same_scan and not unused_correction(published):
            raise UsageError(f"{files[0]} corrects another scan than {postop.scan.path}. Move it away, or redraw it.")
        if scan is None or (output == "removed" and settings.segment_only):
            notes.append(
                f"{files[0].name} in the review folder needs a full run with the pre-op scan, and is not used."
            )
            continue
        masks[output] = corrections_of(published).supplied(scan.path) or files[0]
        if supplied and checksum_on(supplied, scan.path) != checksum_on(files[0], scan.path):
            notes.append(f"The correction in the review folder is used in place of the supplied mask of ses-{session}.")
    reviews = read_reviews(settings.out_dir, plan.label, session)
    ours = bool(masks["cavity"] and not postop.cavity)
    return replace(postop, cavity=masks["cavity"], removed=masks["removed"], reviews=reviews, corrects_ours=ours)


def with_review(plan: Plan, settings: Settings) -> Plan:
    """A plan with the review folder's corrections and ratings. Edits in the output folder are taken in first."""
    sessions, notes = Record(settings.out_dir, plan.label).read().get("Sessions", {}), list(plan.notes)
    postops = tuple(_reviewed(p, plan, settings, sessions.get(p.scan.session, {}), notes) for p in plan.postops)
    planned = [postop.scan.session for postop in postops]
    for session in sessions.keys() - planned:  # This run may have to remove their results.
        for output in CORRECTABLE:
            take_in(MaskFiles(settings.out_dir, plan.label, session, output))
    for path in stray_masks(settings.out_dir / derivatives.REVIEW, plan.label, {*planned, *sessions}):
        notes.append(f"{path.name} in the review folder is not named or placed as a mask is, and is not used.")
    return replace(plan, postops=postops, notes=tuple(notes))
