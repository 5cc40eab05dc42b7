"""Whole volumes for the slice viewers. Like the pictures, they hold the brain and the cavity only."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from PIL import Image

from resectionprep.cavity.components import Site
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import shipped_template, upright
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.imaging.warp import Warp
from resectionprep.reports.content import site_title
from resectionprep.reports.planes import SHOWN_MM, WHITE, middle_of
from resectionprep.system.files import write_json

_SPACING_MM = 1.2
_PER_ROW = 12


def _grey(image: Volume, shown: np.ndarray) -> np.ndarray:
    return (np.minimum(image.data * np.float32(255 / WHITE), 255) * shown).astype(np.uint8)


def _sprite(data: np.ndarray, kind: str) -> str:
    """Axial slices in rows of `_PER_ROW`, lowest first, as a data URL."""
    x, y, z = data.shape
    tiles = np.pad(data, [(0, 0), (0, 0), (0, -z % _PER_ROW)]).reshape(x, y, -1, _PER_ROW).transpose(2, 1, 3, 0)
    buffer = io.BytesIO()
    Image.fromarray(tiles.reshape(-1, _PER_ROW * x)).save(buffer, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _site_places(sites: Sequence[Site], cavity: Volume, grid: Grid, turn: np.ndarray) -> list[dict]:
    """A title and a voxel of `grid` for each of the cavity's `sites`. `turn` leads to that grid's world."""
    points, places = cavity.points(), []
    for site in sites:
        inside = points[np.linalg.norm(points - site.centre_mm, axis=1).argmin()]
        voxel = np.clip(np.rint(apply_affine(np.linalg.inv(grid.affine) @ turn, inside)), 0, np.array(grid.shape) - 1)
        places.append({"title": site_title(site), "place": voxel.astype(int).tolist()})
    return places


def sprites(layers: dict[str, tuple[Volume, Volume]], to_template: np.ndarray, sites: Sequence[Site] = ()) -> dict:
    """For the report's viewer. Each layer is a scan and a mask in the post-op world; the first is the post-op one."""
    turn = upright(to_template)
    brain = shipped_template().brain_of(to_template, SHOWN_MM).moved(turn)
    grid = Grid.around(brain.crop(bounding_box(brain.data > 0)).points()[::9], _SPACING_MM, margin_mm=2)
    masks = [on_grid(mask.moved(turn), grid).data > 0 for _, mask in layers.values()]
    shown = (resample(brain, grid, order=0).data > 0) | masks[0]
    start = middle_of(np.argwhere(masks[0])) if masks[0].any() else np.array(grid.shape) // 2
    drawn = [
        {
            "name": name,
            "scan": _sprite(_grey(resample(scan.moved(turn), grid), shown), "jpeg"),
            "mask": _sprite(mask, "png"),
        }
        for (name, (scan, _)), mask in zip(layers.items(), masks, strict=True)
    ]
    midline = apply_affine(np.linalg.inv(grid.affine) @ turn @ np.linalg.inv(to_template), [0, -18, 8])[0]
    places = _site_places(sites, next(iter(layers.values()))[1], grid, turn)
    return {
        "shape": grid.shape,
        "perRow": _PER_ROW,
        "start": start.tolist(),
        "midline": midline,
        "layers": drawn,
        "sites": places,
    }


def write_volumes(
    folder: Path,
    postop: Volume,
    cavity: Volume,
    to_template: np.ndarray,
    labels: Volume | None,
    preop: Volume | None,
    warp: Warp | None,
    sites: Sequence[Site] = (),
) -> list[Path]:
    """For `--viewer`: the scans, the mask and the regions on one box of the cavity's own grid.

    `box.json` has that box's first voxel and shape, and in its voxels the middle of the cavity, of each of its `sites`
    and of each region.
    """
    folder.mkdir(parents=True)
    shown = on_grid(shipped_template().brain_of(to_template, SHOWN_MM), cavity.grid).data | (cavity.data > 0)
    box = bounding_box(shown)
    inside = cavity.with_data(shown).crop(box)
    volumes = {"postop": _grey(resample(postop, inside.grid), inside.data), "mask": cavity.data[box]}
    if preop and warp:
        volumes["preop"] = _grey(warp.resample(preop, inside.grid), inside.data)
    places = {}
    if labels:
        regions = volumes["labels"] = warp.resample_labels(labels, inside).data if warp else labels.data[box]
        voxels = np.argwhere(regions)
        numbers, gone = regions[regions > 0], cavity.data[box][regions > 0] > 0
        for number in np.unique(numbers):
            own = numbers == number
            chosen = voxels[own & gone] if (own & gone).any() else voxels[own]
            places[int(number)] = middle_of(chosen).tolist()
    middle = middle_of(np.argwhere(volumes["mask"] if cavity.data.any() else inside.data)).tolist()
    layout = {"start": [part.start for part in box], "shape": inside.grid.shape, "middle": middle, "places": places}
    about = write_json(folder / "box.json", layout | {"sites": _site_places(sites, cavity, inside.grid, np.eye(4))})
    for name, data in volumes.items():
        inside.with_data(data).save(folder / f"{name}.nii.gz")
    return [about, *(folder / f"{name}.nii.gz" for name in volumes)]
