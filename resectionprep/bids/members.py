"""Who is in the cohort, and what became of each."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from resectionprep import qc
from resectionprep.bids import derivatives
from resectionprep.bids.chronology import in_order
from resectionprep.bids.corrections import CORRECTABLE, MaskFiles, sessions_with_masks
from resectionprep.bids.dataset import Selection, has_postop
from resectionprep.bids.records import FAILED, NO_POSTOP, Record
from resectionprep.remnants.table import read_table

MISSING, EDITED = "missing", "edited"
_NOT_RUN = "The participant level has no result for this subject."
# Doubtful cases first.
ORDER = (FAILED, EDITED, qc.FAIL, qc.NO_CAVITY, MISSING, qc.WARN, qc.PASS, NO_POSTOP)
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

    def path(self, output: str) -> Path:
        return derivatives.path_of(self.out_dir, self.label, self.session, output)

    def table(self, output: str) -> pd.DataFrame | None:
        if not (self.processed and self.path(output).exists()):
            return None
        return read_table(self.path(output)).rename(columns=_RENAMED)


def _member(out_dir: Path, label: str, session: str, remarks: list[str]) -> Member:
    masks = [MaskFiles(out_dir, label, session, output) for output in CORRECTABLE]
    if edits := [file.name for mask in masks for file in mask.unused_edits()]:
        remark = (
            f"The numbers were not made from {', '.join(edits)} as it is now. Copy the output folder and run the "
            "participant level with the copy as --cavity-masks, or remove the file."
        )
        return Member.without_result(out_dir, label, EDITED, remark, session)
    if not (masks[0].sidecar and masks[0].current_checksum()):
        return Member.without_result(out_dir, label, MISSING, "Its mask is missing or damaged: run it again.", session)
    result = qc.SessionResult.from_sidecar(masks[0].sidecar)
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
