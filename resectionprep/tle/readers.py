"""The comparison with human readers."""

from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.errors import BadDataError
from resectionprep.system.files import copy
from resectionprep.system.tables import read_rows, write_table
from resectionprep.tle.cohort import Cohort, plain
from resectionprep.tle.metrics import score, score_rounds, summarise

MAJORITY, BLANK = "majority vote", "for_readers/ratings.tsv"


def case_names(cohort: Cohort) -> list[str]:
    """Names that tell a reader nothing. Each comes from the scan alone, so it never passes to another subject."""
    return ["case-" + sha256(member.entry["SHA256"].encode()).hexdigest()[:8] for member in cohort.members]


def write_cases(cohort: Cohort, count: int, folder: Path) -> None:
    """Into `for_readers`, the mosaics of `count` subjects at random and a blank table; beside it, their key."""
    cases = sorted(zip(case_names(cohort), cohort.members, strict=True), key=lambda pair: pair[0])[:count]
    write_table(pd.DataFrame({"case": [case for case, _ in cases], "reader1": "", "reader2": ""}), folder / BLANK)
    for case, member in cases:
        copy(cohort.out_dir / member.names["mosaic"], (folder / BLANK).with_name(f"{case}.jpg"))
    key = [{"case": case, "participant_id": f"sub-{member.names.label}"} for case, member in cases]
    write_table(pd.DataFrame(key), folder / "reader_key.tsv")


def read_ratings(path: Path, cohort: Cohort) -> pd.DataFrame:
    """A column for each reader and a row for each rated subject: 1, 0, or NaN where that reader gave nothing."""
    subjects = dict(zip(case_names(cohort), cohort.ids, strict=True))
    meaning = {value: float(number) for number, values in enumerate(cohort.classes) for value in values}
    rows = {}
    for line, row in read_rows(path, ("case",)):
        case = row.pop("case").lower().removesuffix(".jpg")
        if not (given := {reader: plain(cell) for reader, cell in row.items() if plain(cell)}):
            continue
        if case not in subjects:
            raise BadDataError(f"{path}, line {line}: {case} is no case of this study.")
        if subjects[case] in rows:
            raise BadDataError(f"{path}, line {line}: {case} is there twice. Give each reader a column.")
        if wrong := [value for value in given.values() if value not in meaning]:
            raise BadDataError(f"{path}, line {line}: the rating {wrong[0]} is none of {', '.join(meaning)}.")
        rows[subjects[case]] = {reader: meaning[value] for reader, value in given.items()}
    if not rows:
        raise BadDataError(f"{path} has no ratings.")
    return pd.DataFrame.from_dict(rows, "index")


def compare(ratings: pd.DataFrame, cohort: Cohort, predictions: pd.DataFrame) -> pd.DataFrame:
    """The vote and each reader against the network's `predictions` for the same cases, in the network's SDs.

    The share of votes stands for a probability, so a tie is no call for the positive class.
    """
    labels, tables = pd.Series(cohort.labels, cohort.ids), []
    for subgroup, inside in cohort.subgroups.items():
        for reader, votes in ((MAJORITY, ratings.mean(axis=1)), *ratings.items()):
            votes = votes[votes.index.isin(cohort.ids[inside])].dropna()
            human = score(labels[votes.index].to_numpy(), votes.to_numpy())
            table = summarise(score_rounds(predictions[predictions.participant_id.isin(votes.index)]))
            value = table.metric.map(human)
            tables.append(
                pd.DataFrame({"subgroup": subgroup, "reader": reader, "cases": len(votes), "metric": table.metric})
                .assign(value=value, network_mean=table["mean"], network_sd=table.sd)
                .assign(z=(value - table["mean"]) / np.where(table.sd > 1e-9, table.sd, np.nan))
            )
    return pd.concat(tables, ignore_index=True)
