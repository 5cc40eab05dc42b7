"""A whole evaluation: scores in, tables and plots out."""

from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.bids import derivatives
from resectionprep.cavity.supplied import read_mask
from resectionprep.evaluation import plots, scoring
from resectionprep.evaluation.references import Reference
from resectionprep.imaging.conform import conform
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Volume
from resectionprep.system.tables import write_table


def evaluate(
    results: Path, references: list[Reference], groups: dict[str, dict[str, str]], out_dir: Path
) -> pd.DataFrame:
    """Write cases.tsv, regions.tsv, summary.tsv, accuracy.png and remnants.png; return the summary."""
    cases, regions = scoring.score(results, references, groups)
    columns = [column for row in groups.values() for column in row if column in cases]
    summary = scoring.summarise(cases, regions, columns)
    for name, table in (("cases", cases), ("regions", regions), ("summary", summary)):
        write_table(table, out_dir / f"{name}.tsv")

    by_name = {(f"sub-{reference.subject}", reference.session): reference for reference in references}

    def load(case: pd.Series) -> tuple[Volume | None, Volume, Volume]:
        reference = by_name[case["participant_id"], case["session"]]
        path = derivatives.find(results, reference.subject, reference.session, "cavity")
        truth = scoring.read_reference(reference.cavity, path)
        if path is None:
            return None, truth, truth.with_data(np.zeros_like(truth.data))
        scan = derivatives.source_of(results, path)
        return (
            resample(conform(scan), truth.grid) if scan else None,
            truth,
            on_grid(read_mask(path), truth.grid),
        )

    for name in ("accuracy.png", "remnants.png"):
        (out_dir / name).unlink(missing_ok=True)
    operated = cases[(cases["rule"] == scoring.FINAL) & (cases["reference_ml"] > 0)]
    if len(operated):
        plots.accuracy(operated, load, out_dir / "accuracy.png")
    if regions["found_percent"].notna().any():
        plots.remnants(regions, out_dir / "remnants.png")
    return summary
