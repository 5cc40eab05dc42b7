"""Which streamlines the removed tissue cuts, and the connectome of those that it spares."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.streamlines.tractogram_file import DataError, HeaderError
from scipy.spatial import KDTree

from resectionprep.errors import BadDataError
from resectionprep.imaging.volume import Volume, bounding_box
from resectionprep.parcellation.regions import NODES

COLUMNS = ["name", "streamlines", "cut", "cut_percent", "status", "basis"]
NO_TRACT = "no tract"
_AT_ONCE = 10_000
_LONGEST_STEP_MM = 1.5  # Compressed streamlines have long straight steps, which could pass over a cavity.
_SEARCH_MM = 4  # From a streamline's end to its node, as in MRtrix's tck2connectome.
_LEAST_IN_BRAIN = 0.9
_LEAST_LINKED = 0.75  # A tractogram is of the whole brain if it reaches this share of the nodes.


@dataclass(frozen=True)
class Tract:
    """A bundle or a tractogram, `in_template` or in pre-op space. There is no `file` if this patient lacks it."""

    name: str
    file: Path | None = None
    in_template: bool = False


@dataclass(frozen=True, eq=False)
class Cuts:
    """Counts of streamlines. `intact` and `spared` have those between each two nodes; 0 stands for no node."""

    streamlines: int
    cut: int
    intact: np.ndarray
    spared: np.ndarray

    @property
    def whole_brain(self) -> bool:
        return bool(np.mean(self.intact[1:, 1:].any(0)) >= _LEAST_LINKED)


def connectome(counts: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(counts[1:, 1:], columns=[node.name for node in NODES])


def _batches(path: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The points (n, 3) of some streamlines in RAS millimetres, and where each streamline starts among them."""
    try:
        for lines in batched(
            filter(len, nib.streamlines.load(path, lazy_load=True).streamlines), _AT_ONCE, strict=False
        ):
            yield np.concatenate(lines, dtype=np.float32), np.cumsum([0, *map(len, lines[:-1])])
    except (OSError, EOFError, ValueError, TypeError, HeaderError, DataError) as error:
        raise BadDataError(f"it cannot be read as .tck or .trk: {error}") from error


def _values(volume: Volume, points: np.ndarray) -> np.ndarray:
    """Of the nearest voxel, as MRtrix takes them; 0 outside the volume."""
    to_voxels, values = np.linalg.inv(volume.affine).astype(np.float32), np.zeros(len(points), volume.data.dtype)
    near = np.arange(len(points))
    voxels = np.empty((0, len(points)), np.intp)
    for row, size in zip(to_voxels[:3], volume.grid.shape, strict=True):  # Most points are out after one axis.
        along = np.floor(points @ row[:3] + (row[3] + 0.5))
        kept = np.flatnonzero((along >= 0) & (along < size))
        near, points, voxels = near[kept], points[kept], np.vstack([voxels[:, kept], along[kept].astype(np.intp)])
    values[near] = volume.data[*voxels]
    return values


def _is_cut(points: np.ndarray, starts: np.ndarray, removed: Volume) -> np.ndarray:
    hit, steps = _values(removed, points) > 0, np.diff(points, axis=0)
    steps[starts[1:] - 1] = 0
    parts = np.ceil(np.sqrt(np.einsum("ij,ij->i", steps, steps)) / _LONGEST_STEP_MM)
    long = np.flatnonzero(parts > 1)
    for part in range(1, int(parts.max(initial=0)) if parts.max(initial=0) < 1000 else 0):
        long = long[parts[long] > part]
        hit[long] |= _values(removed, points[long] + steps[long] * (part / parts[long, None])) > 0
    return np.logical_or.reduceat(hit, starts)


def count_cuts(path: Path, removed: Volume, nodes: Volume, brain: Volume) -> Cuts:
    """A streamline is cut if it enters the `removed` tissue. All lie in the file's world; `brain` has a margin."""
    removed = removed.crop(bounding_box(removed.data > 0)) if removed.data.any() else removed
    nearest, numbers = KDTree(nodes.points(), balanced_tree=False), np.append(nodes.data[nodes.data > 0], 0)
    side, in_brain = len(NODES) + 1, []
    counts = np.zeros((2, side, side), int)  # Of the spared streamlines, and of those that are cut.
    for points, starts in _batches(path):
        in_brain.append(_values(brain, points[::37]) > 0)
        ends = points[np.r_[starts, starts[1:] - 1, -1]]
        found = _values(nodes, ends).astype(int)
        found[found == 0] = numbers[nearest.query(ends[found == 0], distance_upper_bound=_SEARCH_MM)[1]]
        np.add.at(counts, (_is_cut(points, starts, removed).astype(int), *np.sort(found.reshape(2, -1), axis=0)), 1)
    if not in_brain:
        raise BadDataError("it holds no streamline.")
    if np.concatenate(in_brain).mean() < _LEAST_IN_BRAIN:
        raise BadDataError("its streamlines do not lie in the brain. Are they in another space?")
    spared, intact = (upper + np.triu(upper, 1).T for upper in (counts[0], counts.sum(0)))
    return Cuts(int(counts.sum()), int(counts[1].sum()), intact, spared)
