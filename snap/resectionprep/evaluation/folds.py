"""Table 2 of Arnold et al. (2022), from the summaries of resectionprep-evaluate."""

import pandas as pd

from resectionprep.evaluation.scoring import FINAL

CROSS_VALIDATION, HELD_OUT = "cross-validation", "held-out"
_TITLES = {CROSS_VALIDATION: "All CV", HELD_OUT: "Held-out test set"}
_COLUMNS = [
    *("n", "misses", "dice_median", "dice_iqr", "dice_mean", "dice_sd"),
    *("hd95_median_mm", "hd95_iqr_mm", "hd95_mean_mm", "hd95_sd_mm", "controls", "false_positives"),
]


def table2(summaries: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each fold, for all folds, and for the held-out subjects."""
    parts = []
    for study, summary in summaries.items():
        final = summary[summary["rule"] == FINAL].rename(columns={"group": "fold"})
        parts.append(final[final["grouping"] == "fold"].sort_values("fold", key=lambda fold: fold.astype(int)))
        parts.append(final[final["grouping"] == "all"].assign(fold=_TITLES[study]))
    return pd.concat(parts)[["fold", *_COLUMNS]]
