"""A cohort's subjects and their scans: from a BIDS data set, or from any folder with a table of scans."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from resectionprep.bids import dataset
from resectionprep.bids.chronology import in_order
from resectionprep.bids.dataset import Scan, Selection, Subject
from resectionprep.bids.operations import Roles, by_dates, by_roles, surgery_dates
from resectionprep.bids.scans_table import POSTOP, PREOP, Entry, image_of, located, read_entries
from resectionprep.errors import BadDataError, MissingInputError, NoPostopError, NothingMatchedError
from resectionprep.system.files import digest


def converted_scan(out_dir: Path, label: str, session: str) -> Path:
    """Where a scan that came as DICOM is kept. The masks lie on its grid."""
    return out_dir / f"sourcedata/sub-{label}_ses-{session}_T1w.nii.gz"


def loose_scan(session: str, path: Path, series: str | None) -> Scan:
    """A file's own name is often the patient's, so reports and sidecars know it by its checksum or DICOM `series`."""
    title = f"DICOM {series}" if series else f"the file whose SHA-256 begins with {digest(path)[:12]}"
    return Scan(session, path, f"hash://sha256/{digest(path)}", title=title)


def _entries(label: str, selection: Selection) -> tuple[Entry, ...]:
    assert selection.scans_table
    return read_entries(selection.scans_table).get(label, ())


def subject_labels(root: Path, wanted: list[str], selection: Selection) -> list[str]:
    """The labels in `wanted`, with or without `sub-`; every subject if that is empty."""
    if not selection.scans_table:
        return dataset.subject_labels(root, wanted)
    if not root.is_dir():
        raise MissingInputError(f"{root} is not a folder.")
    if not (listed := sorted(read_entries(selection.scans_table))):
        raise NothingMatchedError(f"{selection.scans_table} lists no scan.")
    return list(dict.fromkeys(label.removeprefix("sub-") for label in wanted)) or listed


def has_postop(root: Path, label: str, selection: Selection) -> bool | None:
    """Whether a subject has a post-op scan; None if that is not known."""
    if not selection.scans_table:
        return dataset.has_postop(root, label, selection)
    return any(entry.role == POSTOP for entry in entries) if (entries := _entries(label, selection)) else None


def sessions_in_order(root: Path, label: str, sessions: list[str], selection: Selection) -> list[str] | None:
    """From the earliest to the latest; None if that is not known."""
    dates = {entry.session: entry.date for entry in _entries(label, selection)} if selection.scans_table else None
    return in_order(root, label, sessions, selection.postop_sessions, dates)


def _roles(root: Path, label: str, entries: tuple[Entry, ...], selection: Selection) -> Roles:
    before, after = ([entry.session for entry in entries if entry.role == role] for role in (PREOP, POSTOP))
    dates = {entry.session: entry.date for entry in entries}
    if len(operated := surgery_dates(selection.surgery_table, label)) > 1:
        return by_dates(dates, operated, {})
    if all(dates.values()):
        ordered = sorted(entries, key=lambda entry: (entry.date, (entry.role == PREOP) == (entry.session in after)))
        if before and ordered[0].role == POSTOP and ordered[-1].role == PREOP:
            raise BadDataError(
                f"The pre-op scan in line {ordered[-1].line} of the table is dated after the post-op one."
            )
        return by_roles([(entry.session, entry.role == POSTOP) for entry in ordered])
    order, first = sessions_in_order(root, label, after, selection), [s for s in before if s not in after]
    if len(first) > 1 or (order is None and before != first):
        raise NothingMatchedError("It has several pre-op scans, in an unknown order. Give each of its scans a date.")
    later = [(session, post) for session in order or after for post in (True, *[False] * (session in before))]
    return by_roles([*((session, False) for session in first), *later])


def _listed_subject(root: Path, label: str, selection: Selection, out_dir: Path) -> Subject:
    if not (entries := _entries(label, selection)):
        raise NothingMatchedError(f"The scans table has no subject with the label {label}.")
    roles = _roles(root, label, entries, selection)
    wanted = [session for session in roles.postops if session in (selection.postop_sessions or roles.postops)]
    if not wanted:
        raise NoPostopError("No post-op scan.")
    if stray := [entry.line for entry in entries if entry.mask and entry.session not in roles.postops]:
        raise BadDataError(f"Line {stray[0]} of the table gives a mask for a pre-op scan. Give it in the post-op row.")

    def scan(session: str) -> Scan:
        entry = max((entry for entry in entries if entry.session == session), key=lambda entry: bool(entry.mask))
        path, series = image_of(root, entry, converted_scan(out_dir, label, session))
        found = replace(loose_scan(session, path, series), mask=entry.mask and located(root, entry, "mask"))
        return replace(found, uri=f"bids::{path.relative_to(out_dir).as_posix()}") if series else found

    roles = Roles(None, roles.postops, roles.operation) if selection.ignore_preop else roles
    return Subject.of(label, scan(roles.preop) if roles.preop else None, wanted, roles, scan)


def find_subject(root: Path, label: str, selection: Selection, out_dir: Path, masked: Collection[str] = ()) -> Subject:
    """A subject's scans. DICOM is converted into `out_dir`. The `masked` sessions have a mask, and need no T1w."""
    if selection.scans_table:
        return _listed_subject(root, label, selection, out_dir)
    return dataset.find_subject(root, label, selection, masked)
