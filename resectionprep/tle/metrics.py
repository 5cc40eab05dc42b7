"""How well probabilities tell two classes apart. What cannot be known is NaN."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

METRICS = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
}


def score(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """A probability over a half is a call for class 1. The AUC ranks the probabilities themselves."""

    def share(cases: np.ndarray) -> float:
        return float(cases.mean()) if len(cases) else np.nan

    truth, called = labels == 1, probabilities > 0.5
    return {
        "auc": float(roc_auc_score(truth, probabilities)) if 0 < truth.sum() < len(truth) else np.nan,
        "accuracy": share(truth == called),
        "sensitivity": share(called[truth]),
        "specificity": share(~called[~truth]),
        "ppv": share(truth[called]),
        "npv": share(~truth[~called]),
    }


def score_rounds(predictions: pd.DataFrame) -> pd.DataFrame:
    """`METRICS` for each `round` of a table with `label` and `probability`."""
    parts = predictions.groupby("round", sort=False)
    rows = {name: score(part.label.to_numpy(), part.probability.to_numpy()) for name, part in parts}
    return pd.DataFrame.from_dict(rows, "index", float, list(METRICS))


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each metric, over the rounds in which it is known."""
    table = pd.DataFrame({"mean": scores.mean(), "sd": scores.std(), "rounds": scores.count()})
    return table.rename_axis("metric").reset_index()


def against_null(real: pd.DataFrame, null: pd.DataFrame) -> pd.DataFrame:
    """p is (b + 1) / (n + 1), where b of the n shuffled rounds did at least as well as the real ones' mean."""
    p = ((null >= real.mean() - 1e-9).sum() + 1) / (null.count() + 1)
    columns = {"mean": real.mean(), "sd": real.std(), "null_mean": null.mean(), "null_sd": null.std()}
    table = pd.DataFrame(columns | {"p": p.where((null.count() > 0) & real.mean().notna())})
    return table.rename_axis("metric").reset_index()
