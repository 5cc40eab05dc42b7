"""Masks that the user supplies."""

import hashlib
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import on_grid, volume_mm3
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume

_NEAR_BRAIN_MM = 10
SCALP_MM = 20  # From the brain: no cavity reaches further out.


def checksum(mask: Volume) -> str:
    """Tells an edited mask from the one that we wrote."""
    return hashlib.sha256(np.packbits(mask.data > 0).tobytes()).hexdigest()


def read_mask(path: Path) -> Volume:
    """A binary mask of any data type and any one non-zero value: NIfTI, MGH, `.voi`, `.nrrd` or `.seg.nrrd`."""
    mask = Source.open(path).read()
    values = mask.data[mask.data != 0]
    if values.size and (values.min() < 0 or np.ptp(values) > 1e-3 * values.max()):
        raise BadDataError(
            f"{path} is not a binary mask: its non-zero values run from {values.min():g} to {values.max():g}. "
            "Save it with 0 outside the resection and one value inside."
        )
    return mask.with_data(mask.data > 0)


def read_mask_on(path: Path, scan: Path, other_scan: Path | None = None) -> Volume:
    """A mask that was drawn on `scan`, in that scan's world and still on its own grid.

    It is refused if its grid shows that it was drawn on `other_scan`, the subject's scan from across the operation.
    """
    drawn, source = Source.open(path), Source.open(scan)
    if other_scan and Source.open(other_scan).grid_match(drawn.stored) > source.grid_match(drawn.stored):
        raise BadDataError(
            f"{path} has the grid of {other_scan.name}, so it was drawn on that scan and not on {scan.name}. "
            "The cavity is drawn on the post-op scan; a mask on the pre-op scan needs space-preop in its name."
        )
    mask = read_mask(path)
    return mask.moved(source.to_world(drawn)) if mask.data.any() else mask


def read_supplied_mask(path: Path, scan: Path, to_template: np.ndarray, other_scan: Path | None = None) -> Volume:
    """`read_mask_on`, brought to the scan's grid. It is refused unless it lies in the scan's head."""
    mask = read_mask_on(path, scan, other_scan)
    result = on_grid(mask, Source.open(scan).grid)
    if not mask.data.any():
        return result
    points = mask.points()
    outside_mm = sample(shipped_template().outside_mm, apply_affine(to_template, points), order=0, mode="nearest")
    if volume_mm3(result) < 0.5 * volume_mm3(mask) or np.mean(outside_mm <= _NEAR_BRAIN_MM) < 0.7:
        raise BadDataError(f"{path} does not lie in its scan's brain. Was it drawn on another scan or space?")
    if stray := np.count_nonzero(outside_mm > SCALP_MM):
        x, y, z = points[outside_mm.argmax()]
        raise BadDataError(
            f"{path} has {stray * mask.grid.voxel_mm3:.0f} mm³ of paint outside the head, as at "
            f"({x:.0f}, {y:.0f}, {z:.0f}) in RAS millimetres. Erase it."
        )
    return result
