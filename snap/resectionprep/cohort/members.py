"""Who is in the cohort, and what became of each."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from resectionprep import derivatives, qc
from resectionprep.records import FAILED, Record
from resectionprep.remnants.table import read_table

MISSING = "missing"
# Doubtful cases first.
ORDER = (FAILED, qc.FAIL, qc.NO_CAVITY, MISSING, qc.WARN, qc.PASS)


@dataclass(frozen=True)
class Member:
    """One post-op session with its cavity's sidecar, or a subject with no result and why."""

    out_dir: Path
    label: str
    session: str
    status: str
    remark: str
    facts: dict = field(default_factory=dict)

    @property
    def who(self) -> dict[str, str]:
        return {"participant_id": f"sub-{self.label}", "session": self.session}

    @property
    def trusted(self) -> bool:
        return self.status in (qc.PASS, qc.WARN)

    def path(self, output: str) -> Path:
        return derivatives.path_of(self.out_dir, self.label, self.session, output)

    def table(self, output: str) -> pd.DataFrame | None:
        return read_table(self.path(output)) if self.facts and self.path(output).exists() else None


def members(out_dir: Path, label: str, wanted: tuple[str, ...]) -> list[Member]:
    """A subject's `wanted` sessions, or all. What a failed run left of an earlier one does not count."""
    record = Record(out_dir, label)
    if (entry := record.read()).get("Status") == FAILED:
        return [Member(out_dir, label, "n/a", FAILED, entry["Error"])]
    sessions = [s for s in derivatives.sessions_with(out_dir, label, "cavity") if s in wanted or not wanted]
    found = []
    for session in sessions if record.page.exists() else ():
        if facts := derivatives.facts(derivatives.path_of(out_dir, label, session, "cavity")):
            remarks = [finding["Message"] for finding in facts["QC"]["Findings"] if "Message" in finding]
            found.append(Member(out_dir, label, session, facts["QC"]["Status"], " ".join(remarks), facts))
    return found or [Member(out_dir, label, "n/a", MISSING, "The participant level has no result for this subject.")]
