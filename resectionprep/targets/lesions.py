"""How much of a target was removed: a lesion, a PET or MEG cluster, or a hypothesis."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.cavity.supplied import read_mask
from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.field_of_view import FieldOfView
from resectionprep.imaging.masks import dilated
from resectionprep.imaging.resampling import resample_support, sample
from resectionprep.imaging.volume import Volume, bounding_box
from resectionprep.imaging.warp import Warp
from resectionprep.qc import SessionResult

COLUMNS = ["name", "preop_mm3", "resected_mm3", "remnant_mm3", "resected_percent", "status", "basis"]
NO_TARGET, NOT_MEASURED = "no target", "not measured"
_NEAR_BRAIN_MM, _LEAST_IN_BRAIN, _MOST_UNSEEN = 6, 0.7, 0.05


@dataclass(frozen=True)
class Target:
    """A patient's target. Its `file` lies on the scan `image`, or `in_template`, or else on the pre-op T1w.

    There is no `file` if the patient has no such target, or if it has a `fault`.
    """

    name: str
    file: Path | None = None
    image: Path | None = None
    threshold: float | None = None
    in_template: bool = False
    fault: str = ""


def read_target(path: Path, threshold: float | None) -> Volume:
    """A mask; or of a statistical map, what reaches the `threshold`: upwards or, if that is negative, downwards."""
    if threshold is None:
        try:
            target = read_mask(path)
        except BadDataError as error:
            raise BadDataError(f"{error} For a statistical map, give --target-threshold.") from error
    else:
        values = Source.open(path).read()
        target = values.with_data(values.data >= threshold if threshold >= 0 else values.data <= threshold)
        target = target.with_data(target.data & (values.data != 0))
    if not target.data.any():
        raise BadDataError(f"{path} marks nothing" + f" at the threshold {threshold}" * (threshold is not None) + ".")
    return target


def on_labelled_scan(target: Volume, brain: Volume, to_target: Warp | None) -> Volume:
    """The share of each voxel of the `brain` mask's grid that lies in the target. Its world is that of `to_target`."""
    shares = target.with_data(target.data.astype(np.float32))
    if to_target:
        box = brain.grid.box_around(to_target.to_fixed(target.points()), 2 * target.grid.spacing_mm.max())
        placed = brain.with_data(np.zeros(brain.grid.shape, np.float32))
        if placed.data[box].size:
            placed.data[box] = sample(shares, to_target.to_moving(brain.grid.crop(box).points()))
    else:
        placed = resample_support(shares, brain.grid)
    whole = placed.data.sum() if to_target else target.data.sum() * target.grid.voxel_mm3 / brain.grid.voxel_mm3
    near = bounding_box(placed.data > 0, _NEAR_BRAIN_MM) if placed.data.any() else None
    if not near or placed.data[near][dilated(brain.crop(near), _NEAR_BRAIN_MM).data].sum() < _LEAST_IN_BRAIN * whole:
        raise BadDataError("it does not lie in the brain that the scan shows. Was it drawn on another scan?")
    return placed


def require_seen(shares: Volume, removed: Volume, postop_view: FieldOfView) -> None:
    """Refuse a target that the post-op scan, moved into its world, partly misses: more may have been removed there."""
    left = shares.with_data((shares.data > 0.5) & (removed.data == 0))
    if np.count_nonzero(sample(postop_view.missing, left.points(), order=0)) > _MOST_UNSEEN * shares.data.sum():
        raise BadDataError("the post-op scan does not show all of it.")


def target_row(name: str, result: SessionResult, status: str, shares: Volume | None, removed: Volume) -> pd.DataFrame:
    """Without `shares`, nothing is known and `status` says why."""
    whole = gone = np.nan
    if shares:
        whole = float(shares.data.sum(dtype=float)) * shares.grid.voxel_mm3
        if result.usable:
            gone = float(shares.data[removed.data > 0].sum(dtype=float)) * shares.grid.voxel_mm3
    return pd.DataFrame([[name, whole, gone, whole - gone, 100 * gone / whole, status, result.basis]], columns=COLUMNS)
