"""What else differs between subjects: age, sex, the scanner, the size of the head."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from resectionprep.errors import BadDataError
from resectionprep.group.participants import as_numbers, covariate

HEAD_SIZE = "head_size"  # Measured on the scan, unless the table has a column of this name.
_MOST_CATEGORIES = 40


def cells_of(names: Iterable[str], row: dict[str, str], head_size: float) -> dict[str, str]:
    """A subject's covariates, from their `row` of the table. One that is not given is empty."""
    known = {HEAD_SIZE: str(head_size)} | row
    return {name: known.get(name, "") for name in map(str.lower, names)}


@dataclass(frozen=True)
class Coding:
    """How covariates become numbers. `categories` has each one's values, and none for one that is a number."""

    categories: dict[str, list[str]]

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Coding":
        """From the cells of a study, with a row for each subject."""
        columns = {str(name): covariate(cells) for name, cells in table.items()}
        coding = cls({name: sorted(set(cells)) if cells.dtype == object else [] for name, cells in columns.items()})
        for name, values in coding.categories.items():
            if len(values) > min(_MOST_CATEGORIES, len(table) / 3):
                raise BadDataError(f"The covariate {name} is no number, and has too many values ({len(values)}).")
        return coding

    def design(self, table: pd.DataFrame) -> np.ndarray:
        """(subjects, columns): a column for each number, and for each value of a category."""
        columns = [np.zeros((len(table), 0))]
        for name, values in self.categories.items():
            cells = table[name]
            wrong = ~cells.isin(values) if values else as_numbers(cells).isna()
            if wrong.any():
                who, wanted = cells.index[wrong][0], f"one of {', '.join(values)}" if values else "a number"
                raise BadDataError(
                    f"The model adjusts for {name}, which must be {wanted}; for {who} it is "
                    f"{cells[who] or 'not given'}. Give it in participants.tsv or --participants-file."
                )
            columns.append(cells.to_numpy(str)[:, None] == values if values else as_numbers(cells).to_numpy()[:, None])
        return np.hstack(columns, dtype=float)

    def of_subject(self, label: str, row: dict[str, str], head_size: float) -> np.ndarray:
        """`design` for one subject."""
        return self.design(pd.DataFrame([cells_of(self.categories, row, head_size)], [f"sub-{label}"]))
