"""Tables as people save them, and as we do."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.system.files import write_text

Row = dict[str, str]
YES, NO = ("yes", "y", "true", "1"), ("no", "n", "false", "0")

_NO_DITTO = ("side", "surgery_date")  # Besides the columns that a table must have.
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median)\W*(\(.*\))?", re.IGNORECASE)


def read_rows(path: Path, columns: tuple[str, ...]) -> list[tuple[int, Row]]:
    """Each row's line number and its cells by lower-case column name.

    The header is the first line that has all of `columns`, split by tabs, commas or semicolons.
    Titles above it, empty rows, repeats of the header and rows such as "Total" are passed over.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise BadDataError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except OSError as error:
        raise MissingInputError(f"{path} cannot be read: {error.strerror}.") from error
    for separator in "\t,;":
        for number, line in enumerate(lines, 1):
            header = _names(line.split(separator), columns)
            if set(columns) <= set(header):
                header = _names(next(csv.reader([line], delimiter=separator)), columns)
                return [
                    (line_number, _by_column(cells, header, columns, f"{path}, line {line_number}"))
                    for line_number, cells in _split(path, lines[number:], number + 1, separator, len(header))
                    if _is_entry(cells) and _names(cells, columns) != header
                ]
    raise BadDataError(f"{path} needs a header with the columns {', '.join(columns)}.")


def _unquoted(cell: str) -> str:
    return re.sub(r'^"(.*)"$', r"\1", cell.strip())


def _names(cells: list[str], columns: tuple[str, ...]) -> list[str]:
    """Lower-case column names, where "Participant ID" will do for one of `columns` that has an underscore."""
    in_words = {column.replace("_", " "): column for column in columns}
    return [in_words.get(name := _unquoted(cell).strip().lower(), name) for cell in cells]


def _is_entry(cells: list[str]) -> bool:
    """Whether a row is more than a blank, a ruled line or a total."""
    return any(map(str.isalnum, "".join(cells))) and not _SUMMARY.fullmatch(next(filter(None, cells)))


def _split(path: Path, lines: list[str], first: int, separator: str, width: int) -> list[tuple[int, list[str]]]:
    """The cells of `lines`, which are numbered from `first`.

    A spreadsheet quotes a cell that holds a separator or a line break. People type quotes too, as ditto marks or
    unclosed, and those would swallow the rows below. They are plain text if every line is then a whole row.
    """
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, strict=True)
    rows, number = [], first
    with suppress(csv.Error):
        for cells in reader:
            if any(_holds_other_cells(cell, separator, width) for cell in cells):
                break
            rows.append((number, [cell.strip() for cell in cells]))
            number = first + reader.line_num
        else:
            return rows
    plain = [(n, [_unquoted(cell) for cell in line.split(separator)]) for n, line in enumerate(lines, first)]
    if any(len(cells) != width for _, cells in plain if any(cells)):
        raise BadDataError(f'{path}, line {number}: a quotation mark (") hides where a cell ends. Take it out.')
    return plain


def _holds_other_cells(cell: str, separator: str, width: int) -> bool:
    between_dittos = cell.startswith(separator) and cell.endswith(separator)
    return between_dittos or ("\n" in cell and cell.count(separator) >= (1 if separator == "\t" else width - 1))


def _by_column(cells: list[str], header: list[str], columns: tuple[str, ...], place: str) -> Row:
    if any(cells[len(header) :]):
        raise BadDataError(f"{place}: more cells than the header has columns.")
    row: Row = {}
    for name, cell in zip_longest(header, cells[: len(header)], fillvalue=""):
        if row.setdefault(name, cell) != cell and name:
            raise BadDataError(f"{place}: two columns are named {name}, and they differ.")
        if cell == '"' and name in (*columns, *_NO_DITTO):
            raise BadDataError(f'{place}: {name} is a ditto mark ("). Write out its value.')
    return row


def read_subject_rows(path: Path, columns: tuple[str, ...] = ()) -> list[tuple[int, str, Row]]:
    """`read_rows` of a table with `participant_id`: each row's line, its label without `sub-`, and its other cells."""
    rows = []
    for line, row in read_rows(path, ("participant_id", *columns)):
        if not (label := re.sub(r"(?i)^sub-", "", row.pop("participant_id"))):
            raise BadDataError(f"{path}, line {line}: participant_id is empty.")
        rows.append((line, label, {name: cell for name, cell in row.items() if name}))
    return rows


def read_subjects(path: Path, tidy: Callable[[str], str] = str) -> dict[str, Row]:
    """Each subject's cells after `tidy`, by label. A subject may be there twice only with the same cells."""
    subjects: dict[str, Row] = {}
    for line, label, row in read_subject_rows(path):
        cells = {name: tidy(cell) for name, cell in row.items()}
        if subjects.setdefault(label, cells) != cells:
            raise BadDataError(f"{path}, line {line}: sub-{label} is there twice, with different values.")
    return subjects


def is_missing(cell: str) -> bool:
    return cell.lower() in ("", "n/a", "na", "nan", "#n/a")


def _as_text(cell: object) -> object:
    runs = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[+-][\d.,]+", cell)
    return f"'{cell}" if runs else cell


def table_text(table: pd.DataFrame, digits: int | str = 3) -> str:
    """As TSV with n/a for NaN, and numbers to `digits` or in that format.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    style, safe = digits if isinstance(digits, str) else f"%.{digits}f", table.rename(columns=_as_text)
    for name, cells in safe.select_dtypes(["object", "string"]).items():
        safe[name] = cells.map({cell: _as_text(cell) for cell in cells.dropna().unique()})
    return safe.to_csv(sep="\t", index=False, na_rep="n/a", float_format=style, lineterminator="\n")


def write_table(table: pd.DataFrame, path: Path, digits: int | str = 3) -> Path:
    return write_text(path, table_text(table, digits))
