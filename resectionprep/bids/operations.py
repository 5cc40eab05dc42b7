"""Which of a subject's sessions lie before and after each of its operations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import lru_cache
from pathlib import Path

from resectionprep.bids.chronology import read_date
from resectionprep.errors import NothingMatchedError
from resectionprep.system.files import digest
from resectionprep.system.tables import read_subject_rows


@dataclass(frozen=True)
class Roles:
    """The session before the first operation, if any, and those after it in order of time.

    For a session after a further operation, `operation` counts those before it, and `previous` is the last session
    before the latest of them, if there is one since the operation before that.
    """

    preop: str | None
    postops: tuple[str, ...]
    operation: dict[str, int] = field(default_factory=dict)
    previous: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, operations_before: Mapping[str, int]) -> "Roles":
        """From the number of operations before each session. The sessions are in order of time."""
        last = {count: session for session, count in operations_before.items()}
        later = {session: count for session, count in operations_before.items() if count > 1}
        previous = {session: last[count - 1] for session, count in later.items() if count - 1 in last}
        return cls(last.get(0), tuple(s for s, count in operations_before.items() if count), later, previous)


@lru_cache(maxsize=2)
def _surgery_dates(table: Path, _digest: str) -> dict[str, set[date]]:
    dates: dict[str, set[date]] = {}
    for line, label, row in read_subject_rows(table):
        if day := read_date(row.get("surgery_date", row.get("surgery date", "")), f"{table}, line {line}"):
            dates.setdefault(label, set()).add(day.date())
    return dates


def surgery_dates(table: Path | None, label: str) -> set[date]:
    """The days on which a surgery table says that a subject was operated on."""
    return _surgery_dates(table, digest(table)).get(label, set()) if table else set()


def by_dates(scanned: Mapping[str, datetime | None], operated: set[date], named: Mapping[str, bool]) -> Roles:
    """`named` says of some sessions whether their labels put them after surgery, which settles the day of surgery."""
    if undated := [session for session, time in scanned.items() if time is None]:
        raise NothingMatchedError(
            f"The surgery table has a date, but ses-{undated[0]} has no acq_time to compare it to."
        )
    counts = {}
    for time, session in sorted((time, session) for session, time in scanned.items() if time):
        if time.date() in operated and (session not in named or len(operated) > 1):
            raise NothingMatchedError(f"ses-{session} is from the day of surgery: name its role with --postop-session.")
        counts[session] = sum(day < time.date() or (day == time.date() and named[session]) for day in operated)
        if len(operated) == 1 and named.get(session, counts[session]) != counts[session]:
            raise NothingMatchedError(f"The label of ses-{session} and its acq_time put it on either side of surgery.")
    return Roles.of(counts)


def by_roles(rows: Sequence[tuple[str, bool]]) -> Roles:
    """From sessions in order of time, each with whether it is post-op. A later pre-op one begins a new operation."""
    counts, count, operated = dict[str, int](), 0, False
    for session, after in rows:
        count, operated = count + (after and not operated), after
        counts.setdefault(session, count)
    return Roles.of(counts)
