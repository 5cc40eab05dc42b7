"""The plots of Arnold et al. (2022): accuracy (their figures 3 and 4) and remnants (figure 7)."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from resectionprep.imaging.masks import dilated
from resectionprep.imaging.volume import Volume, bounding_box
from resectionprep.parcellation.regions import HIPPOCAMPUS
from resectionprep.system.files import atomic

# The scan (if it is at hand), the reference and the found mask of a row of the cases table, on one grid.
Loader = Callable[[pd.Series], tuple[Volume | None, Volume, Volume]]


def _spread(axes: Axes, values: pd.Series, label: str) -> None:
    finite = values[np.isfinite(values)]
    if len(finite):
        axes.boxplot(finite, widths=0.5, showfliers=False)
        axes.plot(np.linspace(0.85, 1.15, len(finite)), finite, "o", alpha=0.6)
    missing = f", {len(values) - len(finite)} empty not drawn" * (len(finite) < len(values))
    axes.set(ylabel=label, xticks=[], title=f"Median {values.median():.2f} (n = {len(values)}{missing})")


def _agreement(axes: Axes, reference: pd.Series, found: pd.Series, label: str) -> None:
    top = 1.05 * max(reference.max(), found.max(), 1)
    axes.plot([0, top], [0, top], color="grey", linewidth=1)
    axes.plot(reference, found, "o", alpha=0.6)
    title = f"Mean absolute error {(found - reference).abs().mean():.1f}"
    if len(reference) > 2 and reference.std() > 0 and found.std() > 0:
        title += f", r = {reference.corr(found):.2f}"
    axes.set(xlabel=f"Reference {label}", ylabel=f"Found {label}", title=title)


def _example(axes: Axes, scan: Volume | None, reference: Volume, found: Volume) -> None:
    """Only the surroundings of the reference are drawn, so no face is."""
    box = bounding_box(reference.data, 15 / reference.grid.spacing_mm)
    plane = (box[0], box[1], int(reference.data.sum((0, 1)).argmax()))
    near = dilated(reference, 12).data[plane]
    background = near * (
        0.2 if scan is None else scan.data[plane] / max(np.percentile(scan.data[plane][near], 99), 1e-9)
    )
    spacing_mm = reference.grid.spacing_mm
    axes.imshow(background.T, cmap="gray", origin="lower", vmin=0, vmax=1, aspect=spacing_mm[1] / spacing_mm[0])
    for mask, colour in ((reference, "#30d158"), (found, "#ff453a")):
        if mask.data[plane].any():
            axes.contour(mask.data[plane].T, [0.5], colors=colour, linewidths=1)
    axes.set_axis_off()


def _save(figure: Figure, path: Path) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, dpi=120)


def accuracy(operated: pd.DataFrame, load: Loader, path: Path) -> None:
    figure = Figure((12, 7.5), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    first, second, third = top.subplots(1, 3)
    _spread(first, operated["dice"], "Dice")
    _spread(second, operated["hd95_mm"], "95% Hausdorff distance (mm)")
    _agreement(third, operated["reference_ml"], operated["found_ml"], "volume (ml)")
    bottom.suptitle(
        "A case from each quarter of the Dice scores: reference green, found red, the patient's left on the left"
    )
    ranked = operated.sort_values("dice")
    for axes, share in zip(bottom.subplots(1, 4), (1 / 8, 3 / 8, 5 / 8, 7 / 8), strict=True):
        case = ranked.iloc[int(share * len(ranked))]
        _example(axes, *load(case))
        axes.set_title(f"{case['participant_id']}: Dice {case['dice']:.2f}", parse_math=False)
    _save(figure, path)


def remnants(regions: pd.DataFrame, path: Path) -> None:
    figure = Figure((9, 4.2), layout="constrained")
    known = regions.dropna(subset="found_percent")
    parts = {"hippocampal": known[known["index"].isin(HIPPOCAMPUS.values())], "regional": known}
    for axes, (name, part) in zip(figure.subplots(1, 2), parts.items(), strict=True):
        if len(part):
            _agreement(axes, 100 - part["reference_percent"], 100 - part["found_percent"], f"{name} remnant (%)")
        else:
            axes.set(title="No hippocampus was touched", xticks=[], yticks=[])
    _save(figure, path)
