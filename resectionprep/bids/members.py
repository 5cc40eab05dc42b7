"""Who is in the cohort, and what became of each."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep import qc
from resectionprep.bids import derivatives
from resectionprep.bids.corrections import CORRECTABLE, MaskFiles, sessions_with_masks
from resectionprep.bids.dataset import Selection
from resectionprep.bids.ratings import read_reviews
from resectionprep.bids.records import FAILED, NO_POSTOP, Record
from resectionprep.bids.review import correction_digests, unused_correction
from resectionprep.bids.subjects import has_postop, sessions_in_order
from resectionprep.errors import UserError
from resectionprep.qc.review import UNUSABLE, reviews_of
from resectionprep.remnants.table import read_table
from resectionprep.system.files import digest, without_folders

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
    if the subject has several sessions that could stand for it, and it is unknown which came first. It follows this
    many of the patient's operations: `operation`.
    """

    out_dir: Path
    label: str
    session: str
    result: qc.SessionResult
    remark: str
    processed: bool = True
    ordered: bool = True
    operation: int = 1
    _tables: dict = field(default_factory=dict, compare=False, repr=False)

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

    def path(self, output: str, **changes: str) -> Path:
        return derivatives.path_of(self.out_dir, self.label, self.session, output, **changes)

    @property
    def atlases(self) -> list[str]:
        """The names of the user's atlases that it has a table of."""
        pattern = self.path("volumes", seg="*")
        names = (path.name.split("_")[2].removeprefix("seg-") for path in pattern.parent.glob(pattern.name))
        return sorted(name for name in names if self.processed and name not in ("DKT", "DKTnodes", "DKTsurgical"))

    def table(self, output: str, **changes: str) -> pd.DataFrame | None:
        """With today's ratings. It is read once, and must not be changed."""
        if (path := self.path(output, **changes)) not in self._tables:
            self._tables[path] = self._rated(read_table(path)) if self.processed and path.exists() else None
        return self._tables[path]

    def _rated(self, table: pd.DataFrame) -> pd.DataFrame:
        table.columns = [_RENAMED.get(name, name) for name in table.columns]
        if self.status != UNUSABLE:
            return table
        unknown = table.filter(regex="^(resected|remnant|disconnected|cut|nearest)").columns
        return table.assign(**dict.fromkeys(unknown, np.nan), status=self.status)


def _as_written(mask: MaskFiles, entry: dict) -> bool:
    """Whether a mask's file is the very one that was published, with no other beside it. That spares reading it."""
    return mask.files == [mask.path] and digest(mask.path) == entry.get("Masks", {}).get(mask.path.name)


def _member(out_dir: Path, label: str, session: str, entry: dict) -> Member:
    masks = cavity, _ = [MaskFiles(out_dir, label, session, output) for output in CORRECTABLE]
    doubtful = [mask for mask in masks if not _as_written(mask, entry)]
    measured = correction_digests(out_dir, label, session) == entry.get("Corrections", {}).get(session, [])
    try:
        edits = [file for mask in doubtful for file in mask.unused_edits()]
        edits += filter(None, map(unused_correction, doubtful if measured else masks))
    except UserError as error:
        return Member.without_result(out_dir, label, EDITED, without_folders(str(error)), session)
    if edits:
        names = ", ".join(dict.fromkeys(file.name for file in edits))
        remark = f"The numbers were not made from {names} as it is now. {_RUN_AGAIN}"
        return Member.without_result(out_dir, label, EDITED, remark, session)
    if not (sidecar := cavity.sidecar) or (cavity in doubtful and not cavity.current_checksum()):
        return Member.without_result(out_dir, label, MISSING, "Its mask is missing or damaged: run it again.", session)
    stored, reviews = qc.SessionResult.from_sidecar(sidecar), read_reviews(out_dir, label, session)
    result = replace(stored, reviews=reviews_of(reviews, [sidecar["VoxelChecksum"]]))
    if result.status not in (stored.status, UNUSABLE) and (result.usable or stored.usable):
        return Member.without_result(out_dir, label, EDITED, f"Its rating has changed. {_RUN_AGAIN}", session)
    remarks = [f"These are earlier results, as the latest run failed: {entry['Error']}"] if "Error" in entry else []
    return Member(out_dir, label, session, result, " ".join([*remarks, *result.warnings]))


def members(out_dir: Path, label: str, wanted: tuple[str, ...]) -> list[Member]:
    """A subject's `wanted` sessions, or all. Its results count whatever became of later runs, if they are whole."""
    record = Record(out_dir, label)
    entry = record.read()
    sessions = {*sessions_with_masks(out_dir, label), *entry.get("Sessions", ())} if record.page.exists() else set()
    if chosen := sorted(session for session in sessions if session in wanted or not wanted):
        operations = {name: about.get("Operation", 1) for name, about in entry.get("Sessions", {}).items()}
        return [replace(_member(out_dir, label, s, entry), operation=operations.get(s, 1)) for s in chosen]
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
        if (order := sessions_in_order(bids_dir, label, sessions, selection)) is not None:
            return [found[session] for session in dict.fromkeys([*order, *found])]
    return [replace(member, ordered=False) for member in found.values()]
