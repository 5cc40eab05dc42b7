"""Tables as people save them, and as we do."""

import csv
from pathlib import Path

import pandas as pd

from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.files import write_text


def read_rows(path: Path, columns: tuple[str, ...]) -> list[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells by lower-case column name.

    The header is the first line that has all of `columns`, split by tabs, commas or semicolons.
    Titles above it and empty rows are passed over.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise BadDataError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except OSError as error:
        raise MissingInputError(f"{path} cannot be read: {error.strerror}.") from error
    for separator in "\t,;":
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
        for start, header in enumerate([cell.lower() for cell in row] for row in rows):
            if set(columns) <= set(header):
                body = [(line, row) for line, row in enumerate(rows[start + 1 :], start + 2) if any(row)]
                if ragged := [line for line, row in body if any(row[len(header) :])]:
                    raise BadDataError(f"{path}, line {ragged[0]}: more cells than the header has columns.")
                return [(line, dict.fromkeys(header, "") | dict(zip(header, row, strict=False))) for line, row in body]
    raise BadDataError(f"{path} needs a header with the columns {' and '.join(columns)}.")


def is_missing(cell: str) -> bool:
    return cell.lower() in ("", "n/a", "na", "nan")


def write_table(table: pd.DataFrame, path: Path, digits: int = 3) -> Path:
    """Save as TSV with n/a for NaN. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.replace(r"^(?=[=+\-@])", "'", regex=True)
    text = safe.to_csv(sep="\t", index=False, na_rep="n/a", float_format=f"%.{digits}f", lineterminator="\n")
    return write_text(path, text)
