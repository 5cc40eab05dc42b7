"""The group level's figures, for a journal: each is saved as PDF and as PNG. The left is on the left."""

import re
import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from resectionprep.group.outcomes import VOLUME, Analysis
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import FINE, shipped_template, template_labels
from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import REGIONS, Region, territories
from resectionprep.system.files import atomic

_WIDTH_INCHES, _DPI = 7.2, 200
_SLICES, _MOST_ROWS, _MOST_NAMES = 6, 30, 50


def style() -> AbstractContextManager:
    """Small type, which stays text in a PDF. Users' names are never taken for formulae."""
    return mpl.rc_context({"font.size": 8, "pdf.fonttype": 42, "text.parse_math": False})


@dataclass(frozen=True, eq=False)
class Drawn:
    name: str
    caption: str
    figure: Figure

    def save(self, folder: Path) -> Path:
        """Returns the PNG."""
        for kind in ("pdf", "png"):
            with atomic(path := folder / f"group_desc-{self.name}.{kind}") as partial:
                self.figure.savefig(partial, dpi=_DPI)
        return path


def _column(region: Region) -> str:
    return f"ipsi_{re.sub(r'^(Left|ctx-lh)-', '', region.name)}_resected_percent"


_LEFT = {_column(region): region for region in REGIONS if region.hemisphere == "L" and region.tissue != "fluid"}


def title_of(measure: str) -> str:
    """A column of the table of patients in plain words."""
    if measure in _LEFT:
        return _LEFT[measure].title.removeprefix("Left ").capitalize()
    words = re.sub(r"^ipsi_|_(resected|cut)_percent$|_mm$", "", "total_volume" if measure == VOLUME else measure)
    return (words[0].upper() + words[1:]).replace("_", " ").replace("-", " ")


def levels_of(overlap: Volume) -> np.ndarray:
    """The heights of axial slices through what most patients lost."""
    weights = overlap.data.sum((0, 1))
    rows = np.searchsorted(np.cumsum(weights), np.linspace(0.04, 0.96, _SLICES) * weights.sum())
    return overlap.affine[2, 3] + rows * overlap.affine[2, 2]


def slices(
    maps: dict[str, Volume], levels: np.ndarray, label: str, sides: str = "LR", outlined: Volume | None = None
) -> Figure:
    """A row of axial slices for each map, on one scale. A map with negative values gets one that diverges."""
    figure = Figure((_WIDTH_INCHES, 0.15 + 1.5 * len(maps)), layout="constrained")
    top, signed = max(np.abs(one.data).max() for one in maps.values()), any(one.data.min() < 0 for one in maps.values())
    scale = {"cmap": "RdBu_r" if signed else "inferno", "vmin": -top * signed, "vmax": max(top, 1e-6)}
    plane, template = FINE.points()[:, :, 0] * [1, 1, 0], shipped_template()
    grid = figure.subplots(len(maps), len(levels), squeeze=False)
    for (title, values), row in zip(maps.items(), grid, strict=True):
        for z, axes in zip(levels, row, strict=True):
            points = plane + np.array([0, 0, z])
            brain = np.ma.masked_where(sample(template.brain, points) < 0.4, sample(template.head, points))
            axes.imshow(brain.T, cmap="gray", origin="lower", vmin=0, vmax=1.15)
            shown = axes.imshow(np.ma.masked_equal(sample(values, points, order=0), 0).T, origin="lower", **scale)
            if outlined and (edge := sample(outlined, points, order=0)).any():
                axes.contour(edge.T, [0.5], colors="black", linewidths=0.8)
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_xlabel(f"z = {z:.0f} mm".replace("-", "−"), labelpad=0)
        row[0].set_ylabel(title.replace(" (", "\n("))
        for x, letter in zip((0, 0.92), sides, strict=True):
            row[0].text(x, 0.92, letter, transform=row[0].transAxes, weight="bold")
    figure.colorbar(
        shown, ax=grid, label=label, shrink=0.8, pad=0.01, format=PercentFormatter(1, 0) if "hare" in label else None
    )
    return figure


def glass_brain(overlap: Volume) -> Figure:
    from nilearn.plotting import plot_glass_brain

    figure, coarse = Figure((_WIDTH_INCHES, 2.6)), 100 * overlap.data[::2, ::2, ::2]
    image = nib.Nifti1Image(coarse, overlap.affine @ np.diag([2, 2, 2, 1]))
    scale = ScalarMappable(Normalize(0, top := 100 * overlap.data.max()), "inferno_r")
    with warnings.catch_warnings(action="ignore"):
        axes = figure.add_axes((0, 0, 0.9, 1))
        plot_glass_brain(image, axes=axes, cmap=scale.cmap, threshold=1e-6, vmin=0, vmax=top, colorbar=False)
    figure.colorbar(scale, figure.add_axes((0.91, 0.15, 0.012, 0.7)), label="Share of patients", format="%.0f%%")
    return figure


def cortex(patients: pd.DataFrame) -> Figure:
    """The mean percentage removed of each region, on fsaverage's left hemisphere."""
    from nilearn.datasets import load_fsaverage

    meshes = load_fsaverage("fsaverage5")
    pial, white = (meshes[name].parts["left"] for name in ("pial", "white_matter"))
    labels = sample(territories(template_labels()), (pial.coordinates + white.coordinates) / 2, order=0, mode="nearest")
    means = pd.Series(
        {region.index: patients[name].mean() for name, region in _LEFT.items() if region.tissue == "cortex"}
    )
    values, corners = means.reindex(labels).to_numpy()[pial.faces[:, 0]], pial.coordinates[pial.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    scale = ScalarMappable(Normalize(0, max(means.max(), 1)), mpl.colormaps["YlOrRd"].with_extremes(bad="0.8"))
    figure = Figure((_WIDTH_INCHES, 1.9), layout="constrained")
    # For each view: towards the eye, to the right, and up.
    views = {"Lateral": ([-1, 0, 0], [0, -1, 0], [0, 0, 1]), "Medial": ([1, 0, 0], [0, 1, 0], [0, 0, 1])}
    views["From below"] = [0, 0, -1], [0, -1, 0], [1, 0, 0]
    for axes, (title, (eye, *plane)) in zip(row := figure.subplots(1, 3), views.items(), strict=True):
        seen = np.flatnonzero(normals @ eye > 0)
        seen = seen[np.argsort(corners[seen].mean(1) @ eye)]
        colours = scale.to_rgba(values[seen])[:, :3] * (0.45 + 0.55 * normals[seen] @ eye)[:, None].clip(0, 1)
        axes.add_collection(PolyCollection(corners[seen] @ np.transpose(plane), color=colours, lw=0.2, rasterized=True))
        axes.set(aspect="equal", title=title)
        axes.autoscale_view()
        axes.set_axis_off()
    figure.colorbar(scale, ax=row, label="Mean removed (%)", shrink=0.8)
    return figure


def heat_map(patients: pd.DataFrame, analysis: Analysis | None) -> Figure:
    """A column for each patient, by outcome and volume, and a row for each region that was resected most."""
    outcome = analysis.outcome.values.reindex(patients.index) if analysis else pd.Series(0, patients.index)
    order = pd.DataFrame({"outcome": -outcome, "volume": patients[VOLUME]}).sort_values(["outcome", "volume"]).index
    values = patients.loc[order, patients[list(_LEFT)].mean().nlargest(_MOST_ROWS).loc[lambda mean: mean > 0.1].index]
    figure = Figure((_WIDTH_INCHES, 1.5 + 0.14 * values.shape[1]), layout="constrained")
    axes, colours = figure.subplots(), mpl.colormaps["YlOrRd"].with_extremes(bad="0.7")
    shown = axes.imshow(
        values.T.to_numpy(float), cmap=colours, vmin=0, vmax=100, aspect="auto", interpolation="nearest"
    )
    axes.set_yticks(range(values.shape[1]), map(title_of, values))
    axes.set_xticks(*(range(len(order)), order) if len(order) <= _MOST_NAMES else ([], []), rotation=90)
    axes.set_xlabel(f"{len(order)} patients, by " + "outcome and " * bool(analysis) + "removed volume")
    start = -0.5
    for number, group in enumerate(analysis.outcome.groups if analysis else ()):
        count = (outcome == 1 - number).sum()
        axes.text(start + count / 2, -0.8, group, ha="center")
        axes.axvline(start := start + count, color="black", lw=1)
    figure.colorbar(shown, label="Removed (%); grey is n/a", shrink=0.7)
    return figure


def forest(effects: pd.DataFrame, analysis: Analysis) -> Figure:
    rows, binary = effects.dropna(subset="effect").head(_MOST_ROWS)[::-1], analysis.outcome.binary
    figure = Figure((_WIDTH_INCHES, 1 + 0.17 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(rows))
    limits = (0.01, 100) if binary else (-np.inf, np.inf)
    axes.hlines(places, rows["ci_low"].clip(*limits), rows["ci_high"].clip(*limits), color="0.3", lw=1)
    filling = np.where(rows["p_corrected"] < 0.05, "#c0271c", "white")
    axes.scatter(rows["effect"].clip(*limits), places, 22, filling, edgecolors="0.2", zorder=3)
    axes.axvline(int(binary), color="0.6", lw=0.8, ls="--")
    if binary:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        steps = (
            (0.7, 1, 1.5) if high / low < 5 else (0.2, 0.5, 1, 2, 5, 10) if high / low < 80 else (0.01, 0.1, 1, 10, 100)
        )
        ticks = [tick for tick in steps if low <= tick <= high]
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_formatter(NullFormatter())
    kind = f"Odds ratio of {analysis.outcome.groups[0]}" if binary else f"Change in {analysis.outcome.name}"
    axes.set(xlabel=f"{kind} (95% interval)\nfor 10 points, mm or ml more removed", ylim=(-1, len(rows)))
    axes.set_yticks(places, map(title_of, rows["measure"]))
    texts = [f"{effect_text(row, binary)}, {p_text(row.p_corrected)}" for row in rows.itertuples()]
    axes.secondary_yaxis("right").set_yticks(places, texts)
    axes.set_title("Effect (interval), corrected p", x=1.01, ha="left", size=8)
    return figure


def p_text(p: float) -> str:
    return "n/a" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def effect_text(row: Any, binary: bool) -> str:
    """A row of the table of effects, as its effect and interval. An extreme odds ratio is given by its bound."""

    def size(value: float) -> str:
        return "< 0.01" if binary and value < 0.01 else "> 100" if binary and value > 100 else f"{value:.3g}"

    return f"{size(row.effect)} ({size(row.ci_low)} to {size(row.ci_high)})"
