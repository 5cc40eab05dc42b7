"""The report's pictures. They show the brain and the cavity only, so never a face."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from nibabel.affines import apply_affine

from resectionprep.imaging.masks import sites
from resectionprep.imaging.registration import nearest_rigid
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import FINE, shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.imaging.warp import Warp

_PIXEL_MM = 0.6
_MOST_SITES = 3
_RED, _YELLOW = "#ff453a", "#ffd60a"
# The axis that a plane cuts, and the letters at its left and right edges.
_SAGITTAL, _CORONAL, _AXIAL = (0, "PA"), (1, "LR"), (2, "LR")


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    jpeg_base64: str


@dataclass(frozen=True, eq=False)
class Plane:
    """An upright slice: the post-op world `points` of its pixels, and which of them may be shown."""

    points: np.ndarray
    shown: np.ndarray
    letters: str


@dataclass(frozen=True, eq=False)
class Views:
    """Three planes through each site of a cavity, and a series of axial planes through all of it."""

    cavity: Volume
    through_sites: list[list[Plane]]
    series: list[Plane]

    @classmethod
    def of(cls, cavity: Volume, to_template: np.ndarray) -> Views:
        to_scan = np.linalg.inv(to_template)
        upright = nearest_rigid(to_scan, np.array([0, -18, 8]))
        extent = apply_affine(np.linalg.inv(upright) @ to_scan, FINE.corners())
        low, high = extent.min(0), extent.max(0)

        def plane(kind: tuple[int, str], centre: np.ndarray) -> Plane:
            axes = [centre[[a]] if a == kind[0] else np.arange(low[a], high[a], _PIXEL_MM) for a in range(3)]
            points = apply_affine(upright, np.stack(np.meshgrid(*axes, indexing="ij"), -1).squeeze(kind[0]))
            outside_mm = sample(shipped_template().outside_mm, apply_affine(to_template, points), mode="nearest")
            return Plane(points, (outside_mm < 6) | (sample(cavity, points) > 0), kind[1])

        parts = sorted((site.points() for site in sites(cavity, 6)), key=len, reverse=True)
        parts = [apply_affine(np.linalg.inv(upright), part) for part in parts]
        centres = [part[np.linalg.norm(part - np.median(part, 0), axis=1).argmin()] for part in parts[:_MOST_SITES]]
        heights = np.concatenate(parts)[:, 2] if parts else np.array([-45, 65])
        return cls(
            cavity,
            [
                [plane(kind, c) for kind in (_SAGITTAL, _CORONAL, _AXIAL)]
                for c in centres or [np.array([-25, -18, -12])]
            ],
            [plane(_AXIAL, np.array([0, 0, z])) for z in np.linspace(heights.min(), heights.max(), 8)[1:-1]],
        )


def _scan(axes: Axes, plane: Plane, values: np.ndarray) -> None:
    axes.imshow((values * plane.shown).T, cmap="gray", origin="lower", vmin=0, vmax=1.35)


def _outline(axes: Axes, values: np.ndarray, colour: str, width: float = 1.0) -> None:
    if values.max() > 0.5 > values.min():
        axes.contour(values.T, [0.5], colors=colour, linewidths=width)


def _draw(title: str, caption: str, rows: list[list[Plane]], paint: Callable[[Axes, Plane], None]) -> Picture:
    widths, heights = zip(*(plane.shown.shape for plane in rows[0]), strict=True)
    figure = Figure((11, 11 * len(rows) * max(heights) / sum(widths)), facecolor="black")
    spacing = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": 0, "hspace": 0}
    grid = figure.subplots(len(rows), len(widths), squeeze=False, width_ratios=widths, gridspec_kw=spacing)
    for axes, plane in zip(grid.flat, (plane for row in rows for plane in row), strict=True):
        paint(axes, plane)
        axes.set_axis_off()
        for letter, x in zip(plane.letters, (0.06, 0.94), strict=True):
            axes.text(x, 0.06, letter, color="white", ha="center", transform=axes.transAxes)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="jpeg", dpi=110, pil_kwargs={"quality": 88, "subsampling": 0})
    return Picture(title, caption, base64.b64encode(buffer.getvalue()).decode())


def cavity(views: Views, postop: Volume) -> list[Picture]:
    def paint(axes: Axes, plane: Plane) -> None:
        _scan(axes, plane, sample(postop, plane.points))
        _outline(axes, sample(views.cavity, plane.points), _RED)

    found = views.cavity.data.any()
    caption = (
        "The post-op scan, with the cavity outlined in red." if found else "The post-op scan. Nothing is outlined."
    )
    return [
        _draw("Outline", caption, views.through_sites, paint),
        _draw(
            "",
            f"Axial slices through the {'cavity' if found else 'brain'}, lowest first.",
            [views.series],
            paint,
        ),
    ]


def before(views: Views, postop: Volume, preop: Volume, labels: Volume, removed: Volume, warp: Warp) -> list[Picture]:
    def paint_removed(axes: Axes, plane: Plane) -> None:
        points = apply_affine(warp.linear, plane.points)
        _scan(axes, plane, sample(preop, points))
        regions = sample(labels, points, order=0).astype(int)
        colours = colormaps["tab20"]((regions % 1000 * 7) % 20)
        colours[..., 3] = 0.35 * ~np.isin(regions, (0, 2, 41))
        axes.imshow(colours.swapaxes(0, 1), origin="lower")
        _outline(axes, sample(removed, points), _RED, 1.3)

    def paint_registration(axes: Axes, plane: Plane) -> None:
        _scan(axes, plane, sample(postop, plane.points))
        _outline(axes, sample(surface, warp.to_moving(plane.points)) * plane.shown, _YELLOW, 0.5)

    white = np.isin(labels.data, (2, 41, 7, 46))
    surface = labels.with_data(
        (white if white.sum() > 0.2 * np.count_nonzero(labels.data) else labels.data > 0).astype(np.uint8)
    )
    return [
        _draw(
            "Removed tissue",
            "The pre-op scan and its regions, with what was removed in red.",
            views.through_sites,
            paint_removed,
        ),
        _draw(
            "Registration",
            "Pre-op tissue borders (yellow) on the post-op scan. Outside the cavity they should follow the folds.",
            views.through_sites[:1],
            paint_registration,
        ),
    ]
