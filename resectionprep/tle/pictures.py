"""The classifier's pictures. None shows a face."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from nibabel.affines import apply_affine

from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template, template_labels, upright
from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import HIPPOCAMPUS, select
from resectionprep.reports.pictures import RED, YELLOW, Picture, draw, paint_outline, paint_scan
from resectionprep.reports.planes import AXIAL, CORONAL, SAGITTAL, Plane
from resectionprep.tle.metrics import METRICS
from resectionprep.tle.protocol import READER_PLANES_MM

MAP_KINDS = {
    "evidence": "How far each place moves the answer: above 0 it speaks for the positive class.",
    "activation": "The size of the most active channel, as in the paper, whichever class it speaks for.",
    "zscore": "Smoothed grey matter against the study's controls, in their standard deviations.",
}
_THROUGH_BRAIN_MM = ((-70, -50, -34, -22), (-12, 0, 14, 36))
_SHOWN_Z, _FULL_Z = 2, 5
_HIPPOCAMPUS = np.array([-26.0, -21, -16])


def _coronal(y_mm: float, to_template: np.ndarray, title: str = "") -> Plane:
    centre = apply_affine(upright(to_template) @ np.linalg.inv(to_template), np.array([0, y_mm, -10]))
    return replace(Plane.through(centre, CORONAL, to_template), letters=("L", title or f"y = {y_mm:g} mm", "R"))


def mosaic(scan: Volume, to_template: np.ndarray) -> Picture:
    """What the paper's readers saw. The scan is only turned upright: a warp would hide the atrophy."""
    planes = [_coronal(y_mm, to_template) for y_mm in READER_PLANES_MM]
    caption = "The scan, turned upright, at the planes that human readers are shown."
    return draw("Scan", caption, [planes[:5], planes[5:]], lambda ax, p: paint_scan(ax, p, sample(scan, p.points)))


def quality(scan: Volume, labels: Volume, grey: Volume, unsmoothed: Volume, smoothed: Volume) -> list[Picture]:
    """All lie on the template, the first three by the affine alone."""
    planes = [Plane.through(_HIPPOCAMPUS, axis, np.eye(4)) for axis in (SAGITTAL, CORONAL, AXIAL)]

    def paint_tissues(axes: Axes, plane: Plane) -> None:
        paint_scan(axes, plane, sample(scan, plane.points))
        paint_outline(axes, sample(grey, plane.points), YELLOW, 0.4)
        paint_outline(axes, sample(hippocampi, plane.points), RED)

    def paint_map(axes: Axes, plane: Plane) -> None:
        paint_scan(axes, plane, sample(unsmoothed if plane in planes else smoothed, plane.points), white=1.2)
        paint_outline(axes, sample(expected, plane.points), RED, 0.7)

    hippocampi, expected = (
        each.with_data(select(each.data, HIPPOCAMPUS.values()).view(np.uint8)) for each in (labels, template_labels())
    )
    captions = (
        "The scan with its grey matter (yellow) and hippocampi (red). The lines should follow the tissue.",
        "The modulated maps, unsmoothed and smoothed. The template's hippocampi (red) should lie on the subject's.",
    )
    return [
        draw("Tissues", captions[0], [planes], paint_tissues),
        draw("Grey matter in template space", captions[1], [planes, [replace(plane) for plane in planes]], paint_map),
    ]


def on_template(title: str, caption: str, rows: list[list[tuple[str, int, Volume]]]) -> Picture:
    """Maps from -1 to 1, each with its name and plane, in red and blue on the template."""
    planes = [[_coronal(y_mm, np.eye(4), name) for name, y_mm, _ in row] for row in rows]
    volumes = {plane: each[2] for pair in zip(planes, rows, strict=True) for plane, each in zip(*pair, strict=True)}

    def paint(axes: Axes, plane: Plane) -> None:
        paint_scan(axes, plane, sample(shipped_template().head, plane.points))
        values = sample(volumes[plane], plane.points)
        colours = np.where(values[..., None] > 0, colormaps["autumn"](values), colormaps["winter"](-values))
        colours[..., 3] = np.clip(1.3 * np.abs(values) - 0.1, 0, 0.85) * plane.shown
        axes.imshow(colours.swapaxes(0, 1), origin="lower")

    return draw(title, caption, planes, paint)


def through_brain(title: str, caption: str, volume: Volume) -> Picture:
    """`on_template`, for one map on planes from back to front."""
    return on_template(title, caption, [[("", y_mm, volume) for y_mm in row] for row in _THROUGH_BRAIN_MM])


def subject_maps(volumes: dict[str, Volume], plane_mm: int | None) -> list[Picture]:
    """Of the maps that `Model.predict` gives. A whole-map model has no plane."""
    shown, key = [], "Red and yellow are above 0, blue and green below."
    if z := volumes.get("zscore"):
        strength = np.interp(np.abs(z.data), [_SHOWN_Z, _SHOWN_Z + 0.1, _FULL_Z], [0, 0.45, 1])
        caption = (
            f"{MAP_KINDS['zscore']} Less grey matter is blue from z = −{_SHOWN_Z}, and green at −{_FULL_Z}; more is "
            "red to yellow. By chance alone, a twentieth of a healthy brain is coloured."
        )
        shown.append(through_brain("Against the controls", caption, z.with_data(np.sign(z.data) * strength)))
    if plane_mm is None:
        return [*shown, through_brain("What the model saw", f"{MAP_KINDS['evidence']} {key}", volumes["evidence"])]
    caption = " ".join(f"{kind.capitalize()}: {MAP_KINDS[kind]}" for kind in ("activation", "evidence"))
    row = [(f"{kind}, y = {plane_mm} mm", plane_mm, volumes[kind]) for kind in ("activation", "evidence")]
    return [*shown, on_template("What the network saw", f"{caption} {key}", [row])]


def spread(scores: dict[str, pd.DataFrame]) -> Picture:
    """Each method's `metrics.score_rounds`."""
    figure, rng = Figure((11, 1.2 + 0.5 * len(scores)), layout="constrained"), np.random.default_rng(0)
    for axes, metric in zip(figure.subplots(1, 2, sharey=True), ("auc", "accuracy"), strict=True):
        for row, table in enumerate(scores.values()):
            axes.scatter(table[metric], row + rng.uniform(-0.2, 0.2, len(table)), 16, alpha=0.6, clip_on=False)
            axes.vlines(table[metric].mean(), row - 0.35, row + 0.35, "black")
        axes.set(xlim=(0, 1.02), xlabel=METRICS[metric], yticks=range(len(scores)), yticklabels=list(scores))
        axes.set_ylim(len(scores) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    return Picture.of("", "Each dot is the test part of one split, and each line their mean.", figure)
