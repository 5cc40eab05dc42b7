"""What goes with the outcome: who is analysed, table 1, and the effect of each measure."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from resectionprep.errors import BadDataError, UsageError
from resectionprep.group import participants, statistics
from resectionprep.group.participants import Outcome

VOLUME = "removed_mm3"
COLUMNS = [
    "measure",
    "n",
    "effect",
    "ci_low",
    "ci_high",
    "p",
    "p_corrected",
    "effect_is",
    "method",
    "not_tested_because",
]
_FEWEST, _FEWEST_SHARE, _SPARE = 5, 0.1, 8  # `_SPARE` patients beyond the model's coefficients.
_LOST = 1  # A patient has lost part of a region from this many percent or millimetres.
_TESTED = re.compile(r"(?!contra_).*_(resected|cut)_percent|(temporal_\w*resection|hippocampus_removed)_length_mm")
_DESCRIBED = ("age", "sex", "side", VOLUME)


@dataclass(frozen=True)
class Question:
    """The options of an analysis: a column, its good values, and what to adjust for."""

    outcome: str | None = None
    positive: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    no_volume_adjustment: bool = False


def fewest(patients: int) -> int:
    """How many must have lost a region, or a voxel, for it to be tested."""
    return max(_FEWEST, int(np.ceil(_FEWEST_SHARE * patients)))


@dataclass(frozen=True, eq=False)
class Analysis:
    """The `patients` who are analysed, their `outcome` and `covariates`; and why each other one is `left_out`."""

    patients: pd.DataFrame
    outcome: Outcome
    covariates: pd.DataFrame
    left_out: pd.Series

    @classmethod
    def of(cls, table: pd.DataFrame, question: Question) -> "Analysis":
        """From the table of all patients, joined with the user's."""
        assert question.outcome
        table = table.set_index("participant_id")
        outcome = participants.read_outcome(participants.column(table, question.outcome), list(question.positive))
        chosen = [participants.column(table, name) for name in question.covariates]
        if outcome.name in (cells.name for cells in chosen):
            raise UsageError(f"{outcome.name} cannot be both the outcome and a covariate.")
        covariates = pd.DataFrame({cells.name: participants.covariate(cells) for cells in chosen}, table.index)
        volume = table.get(VOLUME, pd.Series(np.nan, table.index))
        reasons = table["excluded_because"].str.partition(":")[0].replace("n/a", None)
        lacking = {"table of regions": volume, outcome.name: outcome.values, **covariates}
        for name, values in lacking.items():
            reasons = reasons.mask(reasons.isna() & values.isna(), f"no {name}")
        kept = reasons.isna()
        if not question.no_volume_adjustment:
            covariates[VOLUME] = volume
        if (estimated := table["basis"].str.contains("estimated"))[kept].nunique() > 1:
            covariates["estimated"] = estimated.astype(float)
        values = Outcome(outcome.name, outcome.values[kept], outcome.groups)
        analysis = cls(table[kept], values, covariates[kept], reasons.dropna())
        analysis._require_enough()
        return analysis

    def design(self, without: str = "") -> pd.DataFrame:
        """The covariates as numbers, with a column for each category."""
        covariates = self.covariates.drop(columns=without, errors="ignore")
        return pd.get_dummies(covariates, drop_first=True, dtype=float) if len(covariates.columns) else covariates

    def _enough(self, values: pd.Series) -> bool:
        smaller = min(values.sum(), (1 - values).sum()) if self.outcome.binary else _FEWEST * (values.nunique() > 1)
        return len(values) >= self.design().shape[1] + 1 + _SPARE and smaller >= _FEWEST

    def _require_enough(self) -> None:
        if not self._enough(self.outcome.values):
            counts = [f"{(self.outcome.values == 1 - n).sum()} {group}" for n, group in enumerate(self.outcome.groups)]
            counts += [f"{count} left out, as {reason}" for reason, count in self.left_out.value_counts().items()]
            raise BadDataError(
                f"Too few patients: {len(self.patients)} can be analysed ({'; '.join(counts)}). With these covariates "
                f"it takes {self.design().shape[1] + 1 + _SPARE}, and {_FEWEST} in each group."
            )

    def flow(self) -> pd.DataFrame:
        """How many there were, who was left out and why, and how many were analysed."""
        rows = [("in the cohort", len(self.patients) + len(self.left_out), "n/a")]
        rows += [
            (f"left out: {why}", len(who), " ".join(who.index)) for why, who in self.left_out.groupby(self.left_out)
        ]
        return pd.DataFrame([*rows, ("analysed", len(self.patients), "n/a")], columns=["step", "n", "participant_ids"])

    def table_1(self) -> pd.DataFrame:
        """Medians with quartiles, and counts with percentages, for everyone and for each group."""
        everyone = pd.Series(True, self.patients.index)
        groups = {"all": everyone} | {name: self.outcome.values == 1 - n for n, name in enumerate(self.outcome.groups)}
        rows: dict[str, list] = {"patients": [str(chosen.sum()) for chosen in groups.values()]}
        names = [name for name in (*_DESCRIBED, *self.covariates, self.outcome.name) if name in self.patients]
        for name in dict.fromkeys(names):
            cells = participants.column(self.patients, name)
            numbers = participants.as_numbers(cells) / (1000 if name == VOLUME else 1)
            if numbers.count() == cells.count() and numbers.nunique() > 6:
                quartiles = (numbers[chosen].quantile([0.5, 0.25, 0.75]) for chosen in groups.values())
                title = "removed volume, ml" if name == VOLUME else name
                rows[f"{title}: median (quartiles)"] = ["{:.1f} ({:.1f} to {:.1f})".format(*q) for q in quartiles]
                continue
            words = cells.fillna("not given").astype(str)
            for word, spellings in words.groupby(words.str.lower()):
                marks = [(words.str.lower() == word)[chosen] for chosen in groups.values()]
                rows[f"{name}: {spellings.iloc[0]}"] = [f"{mark.sum()} ({mark.mean():.0%})" for mark in marks]
        return pd.DataFrame.from_dict(rows, "index", columns=list(groups)).rename_axis("characteristic").reset_index()

    def _obstacle(self, values: pd.Series, design: pd.DataFrame) -> str | None:
        if (lost := (values >= _LOST).sum()) < fewest(len(values)):
            return f"only {lost} patients lost part of it"
        if not self._enough(self.outcome.values[values.index]):
            return "too few patients have it"
        if statistics.unexplained(values.to_numpy(), design.loc[values.index].to_numpy(float)).std() < 0.1:
            return "it hardly differs between patients"
        return None

    def _row(self, measure: str, values: pd.Series) -> dict:
        values, design, binary = values.dropna(), self.design(without=measure), self.outcome.binary
        if obstacle := self._obstacle(values, design):
            return {"measure": measure, "n": len(values), "not_tested_because": obstacle}
        step, unit = (
            (10_000, "10 ml") if measure == VOLUME else (10, "10 mm" if measure.endswith("mm") else "10 points")
        )
        y, x, others = (part.loc[values.index].to_numpy(float) for part in (self.outcome.values, values, design))
        found = statistics.effect(y, x, others, binary)
        sizes = step * np.array([found.slope, found.low, found.high])
        kind = f"odds ratio of {self.outcome.groups[0]}" if binary else f"change in {self.outcome.name}"
        row = [measure, len(values), *(np.exp(np.minimum(sizes, 700)) if binary else sizes), found.p, np.nan]
        return dict(zip(COLUMNS, [*row, f"{kind} for {unit} more", found.method], strict=False))

    def effects(self, ours: list[str]) -> pd.DataFrame:
        """A row for each measure among `ours`, the strongest first. The total volume is not corrected for."""
        measures = self.patients[[name for name in ours if _TESTED.fullmatch(name)]].astype(float)
        rows = [self._row(name, values) for name, values in ((VOLUME, self.patients[VOLUME]), *measures.items())]
        table = pd.DataFrame(rows, columns=COLUMNS).set_index("measure")
        if tested := [name for name in measures if pd.notna(table.loc[name, "p"])]:
            arrays = self.outcome.values.to_numpy(float), measures[tested].to_numpy(), self.design().to_numpy(float)
            corrected = statistics.permutation_test(*arrays, self.outcome.binary)[1]
            table.loc[tested, "p_corrected"] = np.maximum(corrected, table.loc[tested, "p"])
        return table.sort_values(["p_corrected", "p"], kind="stable").reset_index()
