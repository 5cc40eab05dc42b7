"""The order in time of a subject's sessions. The alphabet says nothing about it."""

import logging
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from resectionprep.errors import BadDataError, UserError
from resectionprep.system.tables import is_missing, read_rows

log = logging.getLogger(__name__)

_DAYS = {"h": 1 / 24, "d": 1, "w": 7, "m": 365.25 / 12, "y": 365.25}
UNIT = r"(?:h|d|w|m|y|wk|mo|yr|(?:hour|day|week|month|year)s?)"


def _times(table: Path, key: str) -> dict[str, datetime]:
    """A BIDS table's `acq_time`, by its column `key`. Rows with no date, or an ambiguous one, are left out."""
    if not (table.exists() or table.is_symlink()):
        return {}
    try:
        rows = read_rows(table, (key,))
    except UserError as error:
        log.warning("%s Its dates are not used.", error)
        return {}
    times = {}
    for line, row in rows:
        if not is_missing(cell := row.get("acq_time", "")):
            try:
                times[row[key]] = datetime.fromisoformat(cell).replace(tzinfo=None)
            except ValueError:
                log.warning("%s, line %d: %r is not a date as 2020-03-31T09:00:00, and is not used", table, line, cell)
    return times


def scan_dates(root: Path, subject: str, sessions: Sequence[str]) -> list[datetime | None]:
    folder = root / f"sub-{subject}"
    listed = _times(folder / f"sub-{subject}_sessions.tsv", "session_id")

    def scanned(session: str) -> datetime | None:
        times = _times(folder / f"ses-{session}/sub-{subject}_ses-{session}_scans.tsv", "filename")
        return min([time for name, time in times.items() if "_T1w." in name] or times.values(), default=None)

    return [listed.get(f"ses-{session}") or listed.get(session) or scanned(session) for session in sessions]


def read_date(cell: str, place: str) -> datetime | None:
    """A date from a user's table. One such as 03/04/2020 is refused, as countries read it differently."""
    try:
        return (
            None
            if is_missing(cell)
            else datetime.fromisoformat(re.sub("[/.]", "-", cell[:10]) + cell[10:]).replace(tzinfo=None)
        )
    except ValueError as error:
        raise BadDataError(f"{place}: {cell!r} is not a date as 2020-03-31.") from error


def _days(label: str) -> float | None:
    """The duration in a label such as `postop3m`, `6monthspostop` or `post1y6m`."""
    parts = re.findall(rf"(\d+)({UNIT})(?=$|\d|post)", label.lower())
    if not parts or len(parts) != len(re.findall(r"\d+", label)):
        return None
    return sum(int(count) * _DAYS[unit[0]] for count, unit in parts)


def _numbers(labels: Sequence[str]) -> list[int | None]:
    """The numbers of labels that differ in nothing else, as `postop2` and `postop10`."""
    parts = [re.fullmatch(r"(\D*)(\d+)(\D*)", label.lower()) for label in labels]
    alike = len({part and part.group(1, 3) for part in parts}) == 1
    return [int(part[2]) if part and alike else None for part in parts]


def in_order(
    root: Path, subject: str, sessions: Sequence[str], named: Sequence[str] = (), dates: Mapping | None = None
) -> list[str] | None:
    """A subject's `sessions` from the earliest to the latest; None if that order is not known.

    The `dates`, by default the data set's, decide; else the labels' durations; else the order in which the user
    `named` the sessions; else the labels' numbers.
    """
    if len(sessions) < 2:
        return list(sessions)
    given = [named.index(session) if session in named else None for session in sessions]
    times = scan_dates(root, subject, sessions) if dates is None else list(map(dates.get, sessions))
    rankings: list[list] = [times, list(map(_days, sessions)), given, _numbers(sessions)]
    for ranks in rankings:
        if None not in ranks and len(set(ranks)) == len(sessions):
            return [session for _, session in sorted(zip(ranks, sessions, strict=True))]
    return None
