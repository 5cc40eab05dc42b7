"""Masks that the user supplies."""

import hashlib
from pathlib import Path

import numpy as np

from resectionprep import derivatives
from resectionprep.errors import BadDataError, UserError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import on_grid, volume_mm3
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.volume import Grid, Volume


def checksum(mask: Volume) -> str:
    """Tells an edited mask from the one that we wrote."""
    return hashlib.sha256(np.packbits(mask.data > 0).tobytes()).hexdigest()


def was_edited(path: Path) -> bool:
    """Whether a mask that we wrote has been changed since."""
    try:
        written = derivatives.facts(path).get("VoxelChecksum")
        return written is not None and written != checksum(Source.open(path).read())
    except (ValueError, UserError):  # What cannot be read is no correction.
        return False


def read_mask(path: Path) -> Volume:
    """A binary mask of any data type and any one non-zero value."""
    mask = Source.open(path).read()
    values = mask.data[mask.data != 0]
    if values.size and (values.min() < 0 or np.ptp(values) > 1e-3 * values.max()):
        raise BadDataError(
            f"{path} is not a binary mask: its non-zero values run from {values.min():g} to {values.max():g}. "
            "Save it with 0 outside the resection and one value inside."
        )
    return mask.with_data(mask.data > 0)


def read_mask_for(path: Path, grid: Grid, brain: Volume) -> Volume:
    """A user's mask on a scan's `grid`. `brain` is a generous mask of where that scan's brain lies."""
    mask = read_mask(path)
    result = on_grid(mask, grid)
    if mask.data.any() and (
        volume_mm3(result) < 0.5 * volume_mm3(mask) or sample(brain, mask.points(), order=0).mean() < 0.7
    ):
        raise BadDataError(f"{path} does not lie in its scan's brain. Was it drawn on another scan or space?")
    return result
