"""The reports' pictures, drawn on `planes`."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from nibabel.affines import apply_affine
from PIL import Image

from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import upright
from resectionprep.imaging.volume import Volume
from resectionprep.imaging.warp import Warp
from resectionprep.parcellation.regions import select
from resectionprep.reports.planes import WHITE, Plane, Views, middle_of

RED, YELLOW, GREEN = "#ff453a", "#ffd60a", "#30d158"


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    jpeg_base64: str

    @classmethod
    def of(cls, title: str, caption: str, figure: Figure) -> Picture:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="jpeg", dpi=110, pil_kwargs={"quality": 88, "subsampling": 0})
        return cls(title, caption, base64.b64encode(buffer.getvalue()).decode())


def paint_scan(axes: Axes, plane: Plane, values: np.ndarray, white: float = WHITE) -> None:
    grey = (np.clip(values * plane.shown / white, 0, 1).T * 255).astype(np.uint8)
    axes.imshow(np.stack([grey] * 3, -1), origin="lower", interpolation="bilinear")


def paint_outline(axes: Axes, values: np.ndarray, colour: str, width: float = 1.0) -> None:
    if values.max() > 0.5 > values.min():
        axes.contour(values.T, [0.5], colors=colour, linewidths=width)


def draw(title: str, caption: str, rows: list[list[Plane]], paint: Callable[[Axes, Plane], None]) -> Picture:
    """A grid of planes, with left and right marked on each."""
    widths, heights = zip(*(plane.shown.shape for plane in rows[0]), strict=True)
    figure = Figure((11, 11 * len(rows) * max(heights) / sum(widths)), facecolor="black")
    edges = np.cumsum([0, *widths]) / sum(widths)
    for row, planes in enumerate(reversed(rows)):
        for left, right, plane in zip(edges, edges[1:], planes, strict=False):
            axes = figure.add_axes((left, row / len(rows), right - left, 1 / len(rows)))
            axes.set_axis_off()
            paint(axes, plane)
            for text, share in zip(plane.letters, (0.08, 0.5, 0.92), strict=True):
                place = left + share * (right - left), (row + 0.04) / len(rows)
                figure.text(*place, text, color="white", ha="center", size=12)
    return Picture.of(title, caption, figure)


def thumbnail(picture: Picture, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.open(io.BytesIO(base64.b64decode(picture.jpeg_base64)))
    image.reduce(2).save(path, quality=75)
    return path


def cavity(views: Views, postop: Volume) -> list[Picture]:
    def paint(axes: Axes, plane: Plane) -> None:
        paint_scan(axes, plane, sample(postop, plane.points))
        paint_outline(axes, sample(views.cavity, plane.points), RED)

    found = views.cavity.data.any()
    caption = "The post-op scan" + (", with the cavity outlined in red." if found else ". Nothing is outlined.")
    return [
        draw("Outline", caption, views.through_sites, paint),
        draw("", f"Axial slices through the {'cavity' if found else 'brain'}, lowest first.", [views.series], paint),
    ]


def _surface(labels: Volume) -> Volume:
    """The white matter; of a parcellation that lacks it, everything."""
    white = select(labels.data, (2, 41, 7, 46))
    enough = np.count_nonzero(white) > 0.2 * np.count_nonzero(labels.data)
    return labels.with_data((white if enough else labels.data > 0).view(np.uint8))


def before(views: Views, postop: Volume, preop: Volume, labels: Volume, removed: Volume, warp: Warp) -> list[Picture]:
    def paint_removed(axes: Axes, plane: Plane) -> None:
        points = apply_affine(warp.linear, plane.points)
        paint_scan(axes, plane, sample(preop, points))
        regions = sample(labels, points, order=0).astype(int)
        colours = colormaps["tab20"]((regions % 1000 * 7) % 20)
        colours[..., 3] = 0.35 * ~np.isin(regions, (0, 2, 41))
        axes.imshow(colours.swapaxes(0, 1), origin="lower")
        paint_outline(axes, sample(removed, points), RED, 1.3)

    def paint_registration(axes: Axes, plane: Plane) -> None:
        paint_scan(axes, plane, sample(postop, plane.points))
        paint_outline(axes, sample(surface, warp.to_moving(plane.points)) * plane.shown, YELLOW, 0.5)

    surface = _surface(labels)
    captions = (
        "The pre-op scan and its regions, with what was removed in red.",
        "Pre-op tissue borders (yellow) on the post-op scan. Outside the cavity they should follow the folds.",
    )
    return [
        draw("Removed tissue", captions[0], views.through_sites, paint_removed),
        draw("Registration", captions[1], views.through_sites[:1], paint_registration),
    ]


def reference(views: Views, image: Volume, labels: Volume, mask: Volume, role: str) -> Picture:
    """All lie in the post-op scan's world."""

    def paint(axes: Axes, plane: Plane) -> None:
        paint_scan(axes, plane, sample(image, plane.points), white=1)
        paint_outline(axes, sample(surface, plane.points) * plane.shown, YELLOW, 0.5)
        paint_outline(axes, sample(mask, plane.points), RED, 1.3)

    surface, when = _surface(labels), "before" if role == "preop" else "after"
    caption = f"The reference image, taken to be from {when} surgery, with tissue borders (yellow) and the mask (red)."
    return draw("Reference image", caption, views.through_sites[:1], paint)


def target(
    name: str,
    shares: Volume,
    scan: Volume,
    to_template: np.ndarray,
    labels: Volume,
    removed: Volume,
    other: Volume | None,
) -> Picture:
    """A target on the labelled `scan` and, below that, on the `other` scan that it was drawn on. All share a world."""

    def paint(axes: Axes, plane: Plane) -> None:
        if other and plane in rows[-1]:
            paint_scan(axes, plane, sample(other, plane.points), white=1)
            paint_outline(axes, sample(surface, plane.points) * plane.shown, YELLOW, 0.5)
        else:
            paint_scan(axes, plane, sample(scan, plane.points))
        paint_outline(axes, sample(removed, plane.points), RED, 1.3)
        paint_outline(axes, sample(shares, plane.points), GREEN, 1.3)

    core = shares.with_data(shares.data >= min(shares.data.max(), 0.5)).points()
    centre, surface = apply_affine(upright(to_template), middle_of(core)), _surface(labels)
    rows = [[Plane.through(centre, axis, to_template) for axis in range(3)] for _ in range(1 + bool(other))]
    caption = "The target (green) and the removed tissue (red)."
    caption += " Below, the scan that it was drawn on: the T1w's tissue borders (yellow) should fit it." * bool(other)
    return draw(f"Target: {name}", caption, rows, paint)
