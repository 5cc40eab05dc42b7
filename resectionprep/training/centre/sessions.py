"""Matching a centre's masks with its scans, and splitting them by subject."""

import logging
import tempfile
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from resectionprep.bids.corrections import FORMATS, MaskFiles, checksum_on, sessions_with_masks, stray_masks
from resectionprep.bids.dataset import Scan, Selection, Subject
from resectionprep.bids.derivatives import REVIEW
from resectionprep.bids.ratings import read_reviews
from resectionprep.bids.scans_table import read_entries
from resectionprep.bids.subjects import find_subject
from resectionprep.errors import MissingInputError, UsageError, UserError
from resectionprep.qc.review import GOOD, UNUSABLE, reviews_of, worst_rating
from resectionprep.system.files import digest

log = logging.getLogger(__name__)

_PARTS = 5


@dataclass(frozen=True)
class Session:
    """A post-op scan with the user's mask of its cavity."""

    subject: str
    postop: Scan
    preop: Scan | None
    mask: Path

    @property
    def name(self) -> str:
        return f"sub-{self.subject}_ses-{self.postop.session}"

    @cached_property
    def content(self) -> list[str]:
        """What it is known by, wherever its files lie."""
        return [self.name, digest(self.mask), *(digest(scan.path) for scan in (self.postop, self.preop) if scan)]


def _drawn(masks: Path, label: str) -> dict[str, MaskFiles]:
    """A subject's masks by session. A review folder adds the automatic ones rated good, and drops the rejected."""
    drawn = {name: MaskFiles(masks, label, name, "cavity") for name in sessions_with_masks(masks, label, ("cavity",))}
    if masks.name != REVIEW:
        return drawn
    published = sessions_with_masks(masks.parent, label, ("cavity",))
    for name, mask in ({name: MaskFiles(masks.parent, label, name, "cavity") for name in published} | drawn).items():
        if reviews := read_reviews(masks.parent, label, name):
            ours = MaskFiles(masks.parent, label, name, "cavity").path
            rating = worst_rating(
                reviews_of(reviews, [checksum_on(mask.files[0], ours if ours.exists() else mask.files[0])])
            )
            if rating == GOOD:
                drawn[name] = mask
            elif rating == UNUSABLE:
                drawn.pop(name, None)
    return dict(sorted(drawn.items()))


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    """For scans that come as DICOM. It is removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="resectionprep-")


def _listed(bids_dir: Path, label: str, selection: Selection) -> list[Session]:
    """The sessions whose masks the table of scans gives."""
    if not (selection.scans_table and any(entry.mask for entry in read_entries(selection.scans_table).get(label, ()))):
        return []
    subject = find_subject(bids_dir, label, selection, Path(_scratch().name))
    return [Session(label, scan, subject.preop, scan.mask) for scan in subject.postops if scan.mask]


def _of_subject(bids_dir: Path, masks: Path, label: str, selection: Selection, faults: list[str]) -> list[Session]:
    drawn = _drawn(masks, label)
    wanted = list(drawn)
    for path in stray_masks(masks, label, sessions_with_masks(masks, label)):
        log.warning("%s looks like a mask, but is not named as one, and is not used", path)
    wanted = [name for name in wanted if name in (selection.postop_sessions or wanted)]
    if not wanted:
        log.warning("sub-%s has no mask, and is left out", label)
        return []
    subject = find_subject(bids_dir, label, selection, Path(_scratch().name))
    scans, sessions = {scan.session: scan for scan in subject.postops}, []
    for name in wanted:
        given = drawn[name]
        if scan := scans.pop(name, None):
            # A mask of ours that the user has left as it was is one that they agree with.
            sessions.append(Session(label, scan, subject.preop, given.supplied(scan.path) or given.files[0]))
        else:
            faults.append(
                f"sub-{label}: {given.files[0]} has no post-op scan. Is {name} missing from --postop-session?"
            )
    for name in scans:
        log.warning("sub-%s ses-%s has no mask, and is left out", label, name)
    for session in sessions:
        _ = session.content  # Read now, so that a file that cannot be read is listed among the faults.
    return sessions


def find_sessions(
    bids_dir: Path, masks: Path | None, labels: list[str], selection: Selection, everyone: bool
) -> tuple[list[Session], list[str]]:
    """The sessions that have a mask, and what is wrong with the other masks. `everyone` adds the masks' subjects.

    Without a folder of `masks`, they are those of the table of scans.
    """
    if masks and masks.name != REVIEW and (masks / "reviews.tsv").exists():
        raise UsageError(f"{masks} holds ratings, which count only in an output folder's {REVIEW}/. Give that folder.")
    folders = sorted(masks.glob("sub-*")) if masks else []
    masked = [label for path in folders if sessions_with_masks(path.parent, label := path.name.removeprefix("sub-"))]
    sessions, faults = list[Session](), list[str]()
    for label in sorted({*labels, *(masked if everyone else ())}):
        try:
            sessions += (
                _of_subject(bids_dir, masks, label, selection, faults) if masks else _listed(bids_dir, label, selection)
            )
        except UserError as error:
            faults.append(f"sub-{label}: {error}")
    if not (sessions or faults):
        raise MissingInputError(
            f"{masks} has no sub-X/ses-Y/anat/sub-X_ses-Y_label-resection_mask with {FORMATS} for the chosen scans."
            if masks
            else "Give --masks, or a --scans-table with a column mask."
        )
    return sessions, faults


def subjects_of(sessions: list[Session]) -> dict[str, Subject]:
    subjects: dict[str, Subject] = {}
    for session in sessions:
        known = subjects.get(session.subject, Subject(session.subject, session.preop, ()))
        subjects[session.subject] = replace(known, postops=(*known.postops, session.postop))
    return subjects


@dataclass(frozen=True)
class Split:
    """Subject labels. All of a subject's sessions and slices go where the subject does."""

    train: tuple[str, ...]
    validation: tuple[str, ...] = ()
    test: tuple[str, ...] = ()


def _parts(labels: list[str], count: int, seed: int) -> list[tuple[str, ...]]:
    shuffled = np.random.default_rng(seed).permutation(sorted(labels)).tolist()
    return [tuple(sorted(shuffled[part::count])) for part in range(count)]


def _split(labels: list[str], validation: tuple[str, ...], test: tuple[str, ...]) -> Split:
    return Split(tuple(sorted(set(labels) - {*validation, *test})), validation, test)


def final_split(labels: list[str], held_out: list[str], validated: bool, seed: int) -> Split:
    """If it is `validated` and there are five subjects or more, a fifth of them choose the epoch."""
    if unknown := sorted(set(held_out) - set(labels)):
        raise UsageError(f"--held-out names subjects that have no mask or are not chosen: {', '.join(unknown)}.")
    if not (rest := sorted(set(labels) - set(held_out))):
        raise UsageError("--held-out leaves no subject to train on.")
    validation = _parts(rest, _PARTS, seed)[-1] if validated else ()
    return _split(rest, validation, tuple(sorted(set(held_out))))


def fold_splits(labels: list[str], folds: int, validated: bool, seed: int) -> list[Split]:
    """Each subject is tested once. If they are `validated`, five folds are split 3:1:1."""
    if not 2 + validated <= folds <= len(labels):
        raise UsageError(f"--folds must be at least {2 + validated} and at most the {len(labels)} subjects.")
    parts = _parts(labels, folds, seed)
    return [_split(labels, parts[fold - 1] if validated else (), parts[fold]) for fold in range(folds)]
