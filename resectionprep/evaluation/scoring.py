"""Scoring a results folder against reference masks. A subject with no result counts as a miss."""

from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.bids import derivatives
from resectionprep.cavity.encoding import VIEWS
from resectionprep.cavity.supplied import read_mask, read_mask_on
from resectionprep.evaluation.metrics import compare
from resectionprep.evaluation.references import Reference
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import dice, on_grid, volume_mm3
from resectionprep.imaging.resampling import resample_labels
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.imaging.warp import warp_mask_with_itk
from resectionprep.parcellation.regions import HIPPOCAMPUS, adopt, indices
from resectionprep.remnants.table import label_volumes, read_table
from resectionprep.system.files import read_sidecar

FINAL = "final"
TOUCHED_PERCENT = 1.0
_SIZES_ML = {"under 2 ml": 2, "2 to 10 ml": 10, "10 to 50 ml": 50, "over 50 ml": np.inf}


def _rules(results: Path, reference: Reference, grid: Grid) -> dict[str, Volume]:
    """The final mask and, where their votes were saved, each view and each voting rule."""
    cavity, views = (derivatives.find(results, reference.subject, reference.session, o) for o in ("cavity", "views"))
    masks = {FINAL: read_mask(cavity) if cavity else Volume(np.zeros(grid.shape, bool), grid.affine)}
    if views:
        votes = Source.open(views).read()
        bits = votes.data.astype(np.uint8)
        masks |= {view: votes.with_data(bits & (1 << bit) > 0) for view, bit in VIEWS.items()}
        masks |= {f"{count} of 3": votes.with_data(np.bitwise_count(bits) >= count) for count in (1, 2, 3)}
    return {rule: on_grid(mask, grid) for rule, mask in masks.items()}


def _result(results: Path, reference: Reference, output: str) -> Path:
    return derivatives.path_of(results, reference.subject, reference.session, output)


def read_reference(path: Path, ours: Path | None) -> Volume:
    """A reference mask in the world of `ours`, a result that has its scan's sform and qform."""
    return read_mask_on(path, ours) if ours and ours.exists() else read_mask(path)


def _remnants(results: Path, reference: Reference, cavity: Volume) -> tuple[dict[str, float], pd.DataFrame | None]:
    """The removed tissue's scores, and each touched region's reference and found percentage."""
    table, ours, to_preop = (_result(results, reference, output) for output in ("volumes", "removed", "to_preop"))
    labels_file = reference.labels or derivatives.find_labels(results, reference.subject)
    if not (cavity.data.any() and labels_file and table.exists() and (reference.removed or to_preop.exists())):
        return {}, None
    labels, scores = adopt(Source.open(labels_file).read()), {}
    if reference.removed:
        removed = read_reference(reference.removed, ours)
        labels = resample_labels(labels, removed.grid)
        if ours.exists():
            found = on_grid(read_mask(ours), removed.grid)
            scores["removed_dice"] = dice(removed.data, found.data)
            scores["removed_bias_percent"] = 100 * (volume_mm3(found) / max(volume_mm3(removed), 1) - 1)
    else:
        removed = warp_mask_with_itk(cavity, labels.grid, to_preop)
    volumes, _ = label_volumes(labels, removed)
    rows = read_table(table).set_index("index").drop([0, *indices("fluid")])
    rows = rows[["name"]].assign(
        reference_percent=100 * volumes["resected_mm3"] / volumes["preop_mm3"],
        found_percent=rows["resected_percent"],
        low_percent=rows.get("resected_low_percent", np.nan),
        high_percent=rows.get("resected_high_percent", np.nan),
    )
    touched = rows[["reference_percent", "found_percent"]].max(axis=1) >= TOUCHED_PERCENT
    return scores, rows[touched & rows["reference_percent"].notna()].reset_index()


def score(
    results: Path, references: list[Reference], groups: dict[str, dict[str, str]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each session and rule, and a row for each session and touched region."""
    cases, regions = [], []
    for reference in references:
        mask = _result(results, reference, "cavity")
        truth = read_reference(reference.cavity, mask)
        who = {"participant_id": f"sub-{reference.subject}", "session": reference.session}
        ml = volume_mm3(truth) / 1000
        status = "n/a" if derivatives.find(results, reference.subject, reference.session, "cavity") else "no result"
        status = read_sidecar(mask).get("QC", {}).get("Status", status)
        size = next(name for name, limit in _SIZES_ML.items() if ml < limit) if ml else "control"
        about = groups.get(reference.subject, {}) | who | {"size": size, "status": status}
        removal, percentages = _remnants(results, reference, truth)
        for rule, found in _rules(results, reference, truth.grid).items():
            cases.append(who | about | {"rule": rule} | compare(truth, found) | (removal if rule == FINAL else {}))
        if percentages is not None:
            regions.append(percentages.assign(**who))
    columns = ["participant_id", "session", "index", "name", "reference_percent", "found_percent"]
    columns += ["low_percent", "high_percent"]
    return pd.DataFrame(cases), pd.concat(regions or [pd.DataFrame()]).reindex(columns=columns)


def _statistics(cases: pd.DataFrame, regions: pd.DataFrame) -> dict[str, float]:
    scores = [
        "dice",
        "hd95_mm",
        "missed",
        "sites",
        "sites_half_found",
        "false_positive",
        "removed_dice",
        "removed_bias_percent",
    ]
    cases = cases.reindex(columns=[*cases.columns.difference(scores), *scores])
    operated, controls = cases[cases["reference_ml"] > 0], cases[cases["reference_ml"] == 0]
    error_ml = operated["found_ml"] - operated["reference_ml"]
    found_mm = operated["hd95_mm"][np.isfinite(operated["hd95_mm"])]
    keys = ["participant_id", "session"]
    regions = regions[regions.set_index(keys).index.isin(cases[cases["rule"] == FINAL].set_index(keys).index)]
    points = regions["found_percent"] - regions["reference_percent"]
    hippocampal = points[regions["index"].isin(HIPPOCAMPUS.values())]
    given = regions.dropna(subset="low_percent")
    within = given["reference_percent"].round(3).between(given["low_percent"], given["high_percent"])
    varied = len(operated) > 2 and operated["found_ml"].std() > 0 and operated["reference_ml"].std() > 0
    return {
        "n": len(operated),
        "misses": int(operated["missed"].sum()),
        "dice_median": operated["dice"].median(),
        "dice_iqr": operated["dice"].quantile(0.75) - operated["dice"].quantile(0.25),
        "dice_mean": operated["dice"].mean(),
        "dice_sd": operated["dice"].std(),
        "dice_worst": operated["dice"].min(),
        "hd95_median_mm": operated["hd95_mm"].median(),
        "hd95_iqr_mm": found_mm.quantile(0.75) - found_mm.quantile(0.25),
        "hd95_mean_mm": found_mm.mean(),
        "hd95_sd_mm": found_mm.std(),
        "volume_r": operated["found_ml"].corr(operated["reference_ml"]) if varied else np.nan,
        "volume_mae_ml": error_ml.abs().mean(),
        "volume_bias_percent": (100 * error_ml / operated["reference_ml"]).median(),
        "sites": int(operated["sites"].sum()),
        "sites_half_found": int(operated["sites_half_found"].sum()),
        "controls": len(controls),
        "false_positives": int(controls["false_positive"].sum()),
        "no_result": int((cases["status"] == "no result").sum()),
        "qc_warned": int((cases["status"] == "warn").sum()),
        "qc_failed": int((cases["status"] == "fail").sum()),
        "removed_dice_median": operated["removed_dice"].dropna().median(),
        "removed_bias_percent": operated["removed_bias_percent"].dropna().median(),
        "hippocampi": int(hippocampal.count()),
        "hippocampus_mae_points": hippocampal.abs().mean(),
        "hippocampus_bias_points": hippocampal.mean(),
        "regions": int(points.count()),
        "regions_not_given": int(points.isna().sum()),
        "regions_mae_points": points.abs().mean(),
        "regions_bias_points": points.mean(),
        "regions_within_interval_percent": 100 * within.mean(),
    }


def summarise(cases: pd.DataFrame, regions: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    """Statistics for each rule over all cases, then for the final mask by size and by each group."""
    final = cases[cases["rule"] == FINAL]
    parts = [(rule, "all", "all", part) for rule, part in cases.groupby("rule", sort=False)]
    for column in dict.fromkeys(["size", *group_columns]):
        parts += [(FINAL, column, value, part) for value, part in final.groupby(column)]
    return pd.DataFrame(
        {"rule": rule, "grouping": column, "group": value} | _statistics(part, regions)
        for rule, column, value, part in parts
    )
