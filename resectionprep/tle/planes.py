"""Coronal planes of template-space maps, as the networks take them."""

from pathlib import Path

import nibabel as nib
import numpy as np

from resectionprep.imaging.volume import Volume
from resectionprep.registration.mni import GRID
from resectionprep.tle.protocol import SIDE_MM

_LEFT, _BACK, _BOTTOM = (-80, 0, -72) - GRID.affine[:3, 3].astype(int)
_X, _Z = slice(_LEFT, _LEFT + SIDE_MM), slice(_BOTTOM, _BOTTOM + SIDE_MM)


def read_map(path: Path, head_size: float) -> np.ndarray:
    """Dividing by the head's size leaves what the non-linear warp modulated."""
    return nib.load(path).get_fdata(dtype=np.float32) / np.float32(head_size)


def planes_of(values: np.ndarray, planes_mm: tuple[int, ...]) -> np.ndarray:
    """(planes, x, z) of a map, at 1 mm."""
    return values[_X, _BACK + np.array(planes_mm), _Z].swapaxes(0, 1)


def shrink(planes: np.ndarray, pixel_mm: int) -> np.ndarray:
    side = SIDE_MM // pixel_mm
    return planes.reshape(*planes.shape[:-2], side, pixel_mm, side, pixel_mm).mean((-3, -1))


def in_template(images: list[np.ndarray], planes_mm: list[int]) -> Volume:
    """The sum of `images` (x, z), each laid on its plane."""
    result = np.zeros(GRID.shape, np.float32)
    for image, plane_mm in zip(images, planes_mm, strict=True):
        result[_X, _BACK + plane_mm, _Z] += image.repeat(SIDE_MM // len(image), 0).repeat(SIDE_MM // len(image), 1)
    return Volume(result, GRID.affine)
