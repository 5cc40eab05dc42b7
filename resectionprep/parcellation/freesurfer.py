"""Labels from FreeSurfer or FastSurfer."""

from pathlib import Path

import numpy as np

from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.resampling import resample_labels, sample
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.parcellation.regions import adopt, indices, select

_FILES = ("aparc.DKTatlas+aseg.mgz", "aparc.DKTatlas+aseg.mapped.mgz", "aparc.DKTatlas+aseg.deep.mgz")
_LEAST_CONTRAST, _LEAST_KNOWN = 0.8, 0.6


def locate(subjects_dir: Path, subject: str, session: str) -> Path:
    """A subject's labels, from the folder for the pre-op session if there is one."""
    names = (f"sub-{subject}_ses-{session}", f"sub-{subject}/ses-{session}", f"sub-{subject}", subject)
    for name in names:
        for file in _FILES:
            if (path := subjects_dir / name / "mri" / file).exists():
                return path
    raise MissingInputError(f"{subjects_dir} has no mri/{_FILES[0]} under {', '.join(names)}.")


def contrast(labels: Volume, scan: Volume) -> float:
    """How often white matter is brighter than the cortex right beside it: near 0.5 for another head's labels."""
    cortex, white = select(labels.data, indices("cortex")), select(labels.data, (2, 41))
    wins = []
    for axis in range(3):
        reach = max(round(2 / labels.grid.spacing_mm[axis]), 1)
        for step in (-reach, reach):
            points = labels.with_data(cortex & np.roll(white, -step, axis)).points()[::5]
            wins.append(sample(scan, points + step * labels.affine[:3, axis]) > sample(scan, points))
    return float(np.concatenate([*wins, [False]]).mean())


def read_labels(path: Path) -> Volume:
    """A label image in FreeSurfer's numbering, as our regions. Any other image is refused."""
    given = Source.open(path).read()
    if np.isin(given.data, (1001, 2001)).sum() > 500:
        raise BadDataError(f"{path} holds Desikan-Killiany labels (it has bankssts), not DKT labels.")
    labels, numbers = adopt(given), given.data[given.data != 0]
    if (numbers != np.rint(numbers)).any() or np.count_nonzero(labels.data) <= _LEAST_KNOWN * numbers.size:
        raise BadDataError(f"{path} does not hold DKT regions in FreeSurfer's numbering.")
    return labels


def import_labels(path: Path, scan: Volume, grid: Grid) -> Volume:
    """The labels in `path` on `grid`, once they are seen to fit `scan`."""
    labels = read_labels(path)
    if (fit := contrast(labels, scan)) < _LEAST_CONTRAST:
        raise BadDataError(
            f"{path} does not fit the pre-op scan: its grey-white border matches at {fit:.0%} of points. "
            "It was made from another scan, or from an average of several. Run FreeSurfer on this scan alone."
        )
    return resample_labels(labels, grid)
