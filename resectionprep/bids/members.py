"""Who is in the cohort, and what became of each."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep import qc
from resectionprep.bids import derivatives
from resectionprep.bids.chronology import in_order
from resectionprep.bids.corrections import CORRECTABLE, MaskFiles, sessions_with_masks
from resectionprep.bids.dataset import Selection, has_postop
from resectionprep.bids.ratings import read_reviews
from resectionprep.bids.records import FAILED, NO_POSTOP, Record
from resectionprep.bids.review import unused_correction
from resectionprep.errors import UserError
from resectionprep.qc.review import UNUSABLE, reviews_of
from resectionprep.remnants.table import read_table
from resectionprep.system.files import without_folders

MISSING, EDITED = "missing", "edited"
_NOT_RUN = "The participant level has no result for this subject."
_RUN_AGAIN = "Run the participant level again."
# Doubtful cases first.
ORDER = (FAILED, EDITED, qc.FAIL, qc.NO_CAVITY, MISSING, qc.ACCEPTED, qc.WARN, qc.PASS, UNUSABLE, NO_POSTOP)
# Columns that were released under another name.
_RENAMED = {"hippocampus_left_length_mm": "hippocampus_remaining_length_mm"}


@dataclass(frozen=True)
class Member:
    """One post-op session of the cohort, or a subject or session that has no valid result.

    If it was not `processed`, its `result` holds only a status that says so, and `remark` says why. It is not `ordered`
    if the subject has several sessions that could stand for it, and it is unknown which came first.
    """

    out_dir: Path
    label: str
    session: str
    result: qc.SessionResult
    remark: str
    processed: bool = True
    ordered: bool = True

    @classmethod
    def without_result(cls, out_dir: Path, label: str, status: str, remark: str = "", session: str = "n/a") -> "Member":
        return cls(out_dir, label, session, qc.SessionResult(status, "n/a"), remark, processed=False)

    @property
    def who(self) -> dict[str, str]:
        return {"participant_id": f"sub-{self.label}", "session": self.session}

    @property
    def status(self) -> str:
        return self.result.status

    @property
    def review(self) -> dict[str, str]:
        """The group tables' columns on what reviewers said, and on why there are no numbers."""
        said = {name: dict.fromkeys(getattr(r, name) for r in self.result.reviews) for name in ("reviewer", "comment")}
        cells = {"rating": self.result.rating} | {name: "; ".join(filter(None, texts)) for name, texts in said.items()}
        reasons = {UNUSABLE: f"rated unusable: {cells['comment']}", qc.FAIL: f"QC failed: {self.remark}"}
        reason = reasons.get(self.status, f"{self.status}: {self.remark}").removesuffix(": ")
        return {k: v or "n/a" for k, v in (cells | {"excluded_because": "" if self.result.usable else reason}).items()}

    def path(self, output: str) -> Path:
        return derivatives.path_of(self.out_dir, self.label, self.session, output)

    def table(self, output: str) -> pd.DataFrame | None:
        if not (self.processed and self.path(output).exists()):
            return None
        table = read_table(self.path(output)).rename(columns=_RENAMED).assign(status=self.status)
        unknown = [] if self.result.usable else table.filter(regex="^(resected|remnant|disconnected)_").columns
        return table.assign(**dict.fromkeys(unknown, np.nan))


def _member(out_dir: Path, label: str, session: str, remarks: list[str]) -> Member:
    masks = cavity, _ = [MaskFiles(out_dir, label, session, output) for output in CORRECTABLE]
    try:
        edits = [file.name for mask in masks for file in (*mask.unused_edits(), unused_correction(mask)) if file]
    except UserError as error:
        return Member.without_result(out_dir, label, EDITED, without_folders(str(error)), session)
    if edits:
        remark = f"The numbers were not made from {', '.join(dict.fromkeys(edits))} as it is now. {_RUN_AGAIN}"
        return Member.without_result(out_dir, label, EDITED, remark, session)
    if not (cavity.sidecar and cavity.current_checksum()):
        return Member.without_result(out_dir, label, MISSING, "Its mask is missing or damaged: run it again.", session)
    stored = qc.SessionResult.from_sidecar(cavity.sidecar)
    result = replace(
        stored, reviews=reviews_of(read_reviews(out_dir, label, session), [cavity.sidecar["VoxelChecksum"]])
    )
    if result.usable and not stored.usable:
        return Member.without_result(out_dir, label, EDITED, f"Its rating allows numbers. {_RUN_AGAIN}", session)
    return Member(out_dir, label, session, result, " ".join([*remarks, *result.warnings]))


def members(out_dir: Path, label: str, wanted: tuple[str, ...]) -> list[Member]:
    """A subject's `wanted` sessions, or all. Its results count whatever became of later runs, if they are whole."""
    record = Record(out_dir, label)
    entry = record.read()
    sessions = {*sessions_with_masks(out_dir, label), *entry.get("Sessions", ())} if record.page.exists() else set()
    if chosen := sorted(session for session in sessions if session in wanted or not wanted):
        remarks = [f"These are earlier results, as the latest run failed: {entry['Error']}"] if "Error" in entry else []
        return [_member(out_dir, label, session, remarks) for session in chosen]
    if entry.get("Status") == NO_POSTOP:
        return [Member.without_result(out_dir, label, NO_POSTOP, "")]
    if "Error" in entry:
        return [Member.without_result(out_dir, label, FAILED, entry["Error"])]
    return [Member.without_result(out_dir, label, MISSING, _NOT_RUN)]


def members_in_order(bids_dir: Path, out_dir: Path, label: str, selection: Selection) -> list[Member]:
    """`members` from the earliest session to the latest, with what the data set says of a subject who has none."""
    found = {member.session: member for member in members(out_dir, label, selection.postop_sessions)}
    if "n/a" in found:
        scanned = has_postop(bids_dir, label, selection)
        if scanned is False or (scanned and found["n/a"].status == NO_POSTOP):
            return [Member.without_result(out_dir, label, *((MISSING, _NOT_RUN) if scanned else (NO_POSTOP, "")))]
    candidates = [session for session, member in found.items() if member.result.usable or member.status == EDITED]
    for sessions in (list(found), candidates):
        if (order := in_order(bids_dir, label, sessions, selection.postop_sessions)) is not None:
            return [found[session] for session in dict.fromkeys([*order, *found])]
    return [replace(member, ordered=False) for member in found.values()]
