"""`--scans-table`: a list of a cohort's scans, for any folder, BIDS or not."""

import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from resectionprep.bids.chronology import read_date
from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.dicom import convert, is_dicom
from resectionprep.system.files import atomic, copy, digest
from resectionprep.system.tables import is_missing, read_subject_rows

LABEL = r"[A-Za-z0-9+]+"
PREOP, POSTOP = "preop", "postop"


@dataclass(frozen=True)
class Entry:
    """One row. Its paths are as they were typed, from the data set's folder."""

    line: int
    session: str
    role: str
    path: Path
    mask: Path | None
    date: datetime | None


def _path(cell: str) -> Path | None:
    return None if is_missing(cell) else Path(cell.replace("\\", "/"))


@lru_cache(maxsize=2)
def _read(table: Path, _digest: str) -> dict[str, tuple[Entry, ...]]:
    entries, users = defaultdict[str, list[Entry]](list), dict[Path, tuple[str, str]]()
    for line, label, row in read_subject_rows(table, ("role", "path")):
        place, role = f"{table}, line {line}", re.sub(r"[\W_]", "", row["role"].lower())
        if not (known := re.fullmatch(r"(pre|post)(op|operative)?", role)):
            raise BadDataError(f"{place}: the role {row['role']!r} is neither {PREOP} nor {POSTOP}.")
        role, named = f"{known[1]}op", re.sub(r"(?i)^ses-", "", row.get("session", ""))
        session = role if is_missing(named) else named
        if not (re.fullmatch(LABEL, label) and re.fullmatch(LABEL, session)):
            raise BadDataError(f"{place}: participant_id and session go into file names: use letters and digits only.")
        if not (path := _path(row["path"])):
            raise BadDataError(f"{place}: path is empty.")
        if users.setdefault(path, (label, session)) != (label, session):
            raise BadDataError(f"{place}: this scan is also listed for sub-{users[path][0]} ses-{users[path][1]}.")
        if any(other.session == session and (other.role == role or other.path != path) for other in entries[label]):
            raise BadDataError(f"{place}: sub-{label} has a row for the session {session} already.")
        date = read_date(row.get("date", ""), place)
        entries[label].append(Entry(line, session, role, path, _path(row.get("mask", "")), date))
    return {label: tuple(rows) for label, rows in entries.items()}


def read_entries(table: Path) -> dict[str, tuple[Entry, ...]]:
    """By subject label."""
    return _read(table, digest(table))


def located(root: Path, entry: Entry, column: str = "path") -> Path:
    """The file in a row's `column`. A message gives the line and not the path, which often names the patient."""
    if not (path := root / getattr(entry, column)).exists():
        raise MissingInputError(f"The {column} in line {entry.line} of the scans table does not exist.")
    return path


def image_of(root: Path, entry: Entry, converted: Path) -> tuple[Path, str | None]:
    """A row's image, and its series if it is DICOM. That is converted to the file `converted`."""
    given = located(root, entry)
    try:
        if not is_dicom(given):
            Source.open(given).require_3d()
            return given, None
        with tempfile.TemporaryDirectory(prefix="resectionprep-") as scratch, atomic(converted) as partial:
            series = convert(given, Path(scratch))
            copy(series.image, partial)
        return converted, series.title
    except BadDataError as error:
        raise BadDataError(str(error).replace(str(given), f"The scan in line {entry.line} of the table")) from error
